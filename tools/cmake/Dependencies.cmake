# Targets for LLVM, MLIR and Eigen, which Prerequisites.cmake has found to be there.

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
target_link_libraries(cg_llvm INTERFACE ${mlir_archives} ${llvm_archives} z -l:libzstd.a)

find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
