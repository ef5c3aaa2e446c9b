# A program compiled by cg. It needs CUDA 13, and cuDNN 9 if it has convolutions or attention.
#
#   cmake -S . -B build [-DCMAKE_PREFIX_PATH="/path/to/cuda;/path/to/cudnn"]
#   cmake --build build
#   build/run --input x.npy --output y.npy
#
# To use it from your own code, link the target `program` and see Program.h.

cmake_minimum_required(VERSION 3.20)
project(program CXX)
set(CMAKE_CXX_STANDARD 20)

function(use_nvidia_library header library)
  set(roots $ENV{CUDA_HOME} /usr/local/cuda)
  find_path(${header}_FOLDER ${header} PATHS ${roots} PATH_SUFFIXES include REQUIRED)
  find_library(${library}_PATH ${library} PATHS ${roots} PATH_SUFFIXES lib64 lib REQUIRED)
  target_include_directories(program SYSTEM PUBLIC ${${header}_FOLDER})
  target_link_libraries(program PUBLIC ${${library}_PATH})
endfunction()

# runtime/ is the part of cg's runtime that builds graphs and computes sizes. It loads the driver at
# run time.
file(GLOB runtime_sources runtime/Core/*.cpp runtime/CUDA/Graph/*.cpp)
add_library(program STATIC Program.cpp Kernels.cpp Graph.cpp Launch.cpp Resources.cpp ${runtime_sources})
target_include_directories(program PUBLIC . runtime PRIVATE runtime/CUDA/Library)
target_link_libraries(program PUBLIC ${CMAKE_DL_LIBS})
use_nvidia_library(cuda_runtime_api.h libcudart.so.13)
# NVIDIA's Python packages have the runtime's inner headers in a package of their own.
use_nvidia_library(crt/host_defines.h libcudart.so.13)

if(EXISTS ${PROJECT_SOURCE_DIR}/Cublas.cpp)
  target_sources(program PRIVATE Cublas.cpp)
  use_nvidia_library(cublasLt.h libcublasLt.so.13)
endif()

if(EXISTS ${PROJECT_SOURCE_DIR}/Cudnn.cpp)
  target_sources(program PRIVATE Cudnn.cpp)
  target_include_directories(program SYSTEM PRIVATE cudnn-frontend/include)
  target_compile_definitions(program PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
  use_nvidia_library(cudnn.h libcudnn.so.9)
endif()

add_executable(run Main.cpp Npy.cpp)
target_link_libraries(run PRIVATE program)
configure_file(constants.bin constants.bin COPYONLY)
