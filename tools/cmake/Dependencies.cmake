# Finds LLVM, MLIR, FlatBuffers, Eigen and NVIDIA's headers and libraries.

set(LLVM_DIR ${CG_LLVM_ROOT}/lib/cmake/llvm)
find_package(MLIR REQUIRED CONFIG PATHS ${CG_LLVM_ROOT}/lib/cmake/mlir NO_DEFAULT_PATH)
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# MLIR's own CMake targets pull in the 150 MB libLLVM.so. Linking the archives takes only what is
# used, and leaves no dependency on an installed LLVM.
file(GLOB llvm_archives ${CG_LLVM_ROOT}/lib/libLLVM*.a ${CG_LLVM_ROOT}/lib/libPolly*.a)
file(GLOB mlir_archives ${CG_LLVM_ROOT}/lib/libMLIR*.a)
add_library(cg_llvm INTERFACE)
target_include_directories(cg_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_link_libraries(cg_llvm INTERFACE ${mlir_archives} ${llvm_archives} z zstd)

find_program(FLATC flatc REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)

# NVIDIA's Python packages come first, since pyproject.toml pins them; then an installed toolkit.
# Nothing is cached, because an isolated pip build puts them somewhere new each time.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(';'.join(sys.path), end='')"
                OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
set(nvidia_roots)
foreach(folder IN LISTS python_path)
  if(folder)
    list(APPEND nvidia_roots ${folder}/nvidia/cu13 ${folder}/nvidia/cudnn ${folder})
  endif()
endforeach()
list(APPEND nvidia_roots $ENV{CUDA_HOME} /usr/local/cuda)

function(cg_find_nvidia variable file package)
  foreach(root IN LISTS nvidia_roots)
    if(EXISTS ${root}/${file})
      set(${variable} ${root} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "cg needs ${file} from the Python package ${package}. "
                      "tools/setup installs it.")
endfunction()

cg_find_nvidia(CG_CUDA_ROOT lib/libcudart.so.13 nvidia-cuda-runtime)
cg_find_nvidia(CG_CUBLAS_ROOT lib/libcublasLt.so.13 nvidia-cublas)
cg_find_nvidia(CG_CUDNN_ROOT lib/libcudnn.so.9 nvidia-cudnn-cu13)
cg_find_nvidia(CG_NVVM_ROOT nvvm/libdevice/libdevice.10.bc nvidia-nvvm)
cg_find_nvidia(CG_CUDNN_FRONTEND_ROOT include/cudnn_frontend.h nvidia-cudnn-frontend)
