foreach(tool IN ITEMS cg-opt cg-translate)
  add_executable(${tool} ${tool}/${tool}.cpp)
  target_link_libraries(${tool} PRIVATE cg_compiler cg_driver_headers)
  install(TARGETS ${tool} RUNTIME DESTINATION bin)
endforeach()

# Never built. It gives clang-tidy the flags for these tests.
add_library(cg_consumers OBJECT EXCLUDE_FROM_ALL ../test/consumers/c/run_plan.c
            ../test/consumers/mlir/my-opt.cpp)
target_link_libraries(cg_consumers PRIVATE cg_driver_headers cg_llvm)
