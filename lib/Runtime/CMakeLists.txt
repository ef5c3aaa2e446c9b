cg_add_headers(cg_runtime HEADERS Runtime GENERATED Runtime)
cg_add_headers(cg_library_call INTERNAL CUDA/Library/Call.h)
cg_add_headers(cg_core INTERNAL Core USES cg_library_call cg_runtime)

cg_find_sources(core_sources Core)
add_library(cg_core OBJECT ${core_sources})
cg_find_sources(cuda_sources CUDA CUDA/Graph)
add_library(cg_cuda OBJECT ${cuda_sources})
target_include_directories(cg_cuda SYSTEM PRIVATE ${CG_CUDA_ROOT}/include)

# The runtime links neither LLVM nor any CUDA library. It loads the driver and its plugins on demand.
add_library(cg_runtime SHARED)
target_link_libraries(cg_runtime PRIVATE cg_core cg_cuda z ${CMAKE_DL_LIBS})

cg_find_sources(host_sources Host)
add_library(cg_host MODULE ${host_sources})
target_link_libraries(cg_host PRIVATE cg_llvm Eigen3::Eigen)
target_link_options(cg_host PRIVATE --rtlib=compiler-rt --unwindlib=libgcc)

add_library(cg_cublas MODULE CUDA/Library/Cublas.cpp)
target_include_directories(cg_cublas SYSTEM PRIVATE ${CG_CUDA_ROOT}/include ${CG_CUBLAS_ROOT}/include)
target_link_libraries(cg_cublas PRIVATE ${CG_CUBLAS_ROOT}/lib/libcublasLt.so.13)

add_library(cg_cudnn MODULE CUDA/Library/Cudnn.cpp)
target_compile_definitions(cg_cudnn PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_include_directories(cg_cudnn SYSTEM PRIVATE ${CG_CUDA_ROOT}/include ${CG_CUDNN_ROOT}/include
                           ${CG_CUDNN_FRONTEND_ROOT}/include)
target_link_libraries(cg_cudnn PRIVATE ${CG_CUDNN_ROOT}/lib/libcudnn.so.9
                      ${CG_CUDA_ROOT}/lib/libcudart.so.13)

# Installed by pip, NVIDIA's packages lie beside ours.
set_target_properties(cg_cublas cg_cudnn PROPERTIES
                      INSTALL_RPATH "$ORIGIN/../../nvidia/cu13/lib;$ORIGIN/../../nvidia/cudnn/lib")
foreach(target IN ITEMS cg_core cg_cuda cg_host)
  add_dependencies(${target} cg_schema)
  target_link_libraries(${target} PRIVATE cg_core_headers)
endforeach()
foreach(target IN ITEMS cg_runtime cg_host)
  target_link_options(${target} PRIVATE LINKER:--no-undefined)
endforeach()

# The core, the host device and a stress test under each sanitizer, for test_sanitizers.py.
foreach(sanitizer IN ITEMS address thread)
  set(folder ${PROJECT_BINARY_DIR}/sanitized/${sanitizer})
  add_executable(cg_stress_${sanitizer} EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/test/programs/stress.cpp
                 ${core_sources})
  add_library(cg_host_${sanitizer} MODULE EXCLUDE_FROM_ALL ${host_sources})
  # The usual link options would hide the sanitizer's own functions.
  set_target_properties(cg_stress_${sanitizer} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder}
                        OUTPUT_NAME stress ENABLE_EXPORTS ON LINK_OPTIONS -fuse-ld=lld)
  set_target_properties(cg_host_${sanitizer} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder}
                        OUTPUT_NAME cg_host)
  add_dependencies(cg_host_${sanitizer} cg_schema)
  add_dependencies(cg_stress_${sanitizer} cg_host_${sanitizer})
  # The test runs no CUDA code, so that is not built again.
  target_link_libraries(cg_stress_${sanitizer} PRIVATE cg_cuda z ${CMAKE_DL_LIBS})
  target_link_libraries(cg_host_${sanitizer} PRIVATE cg_llvm Eigen3::Eigen)
  target_link_options(cg_host_${sanitizer} PRIVATE --rtlib=compiler-rt --unwindlib=libgcc)
  foreach(target IN ITEMS cg_stress_${sanitizer} cg_host_${sanitizer})
    target_link_libraries(${target} PRIVATE cg_core_headers)
    set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    target_compile_options(${target} PRIVATE -O1 -gline-tables-only -fsanitize=${sanitizer})
    target_link_options(${target} PRIVATE -fsanitize=${sanitizer})
  endforeach()
endforeach()

add_executable(cg_fuzz_plan EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/test/programs/fuzz_plan.cpp Core/Plan.cpp Core/PlanFile.cpp
               Core/StaticPlan.cpp Core/Symbols.cpp Core/Validate.cpp)
add_dependencies(cg_fuzz_plan cg_schema)
set_target_properties(cg_fuzz_plan PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sanitized
                      OUTPUT_NAME fuzz_plan LINK_OPTIONS -fuse-ld=lld)
target_link_libraries(cg_fuzz_plan PRIVATE cg_core_headers z)
target_compile_options(cg_fuzz_plan PRIVATE -O1 -gline-tables-only -fsanitize=address,fuzzer)
target_link_options(cg_fuzz_plan PRIVATE -fsanitize=address,fuzzer)

install(TARGETS cg_host cg_cublas cg_cudnn LIBRARY DESTINATION lib)
