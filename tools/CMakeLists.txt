foreach(tool IN ITEMS cg-opt cg-translate)
  add_executable(${tool} ${tool}/${tool}.cpp)
  target_link_libraries(${tool} PRIVATE cg_compiler)
  install(TARGETS ${tool} RUNTIME DESTINATION bin)
endforeach()

# Never built. It gives clang-tidy the flags for this test.
add_executable(cg_run_plan EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/test/programs/run_plan.c)
