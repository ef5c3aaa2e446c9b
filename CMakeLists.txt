cmake_minimum_required(VERSION 3.25)

project(cg VERSION 0.1.0 LANGUAGES NONE)

set(CG_LLVM_ROOT /usr/lib/llvm-22 CACHE PATH "Installation of LLVM, MLIR and Clang 22")
include(tools/cmake/Prerequisites.cmake)
# The sources use #embed, and the host device links Clang's half-precision routines.
set(CMAKE_C_COMPILER ${CG_LLVM_ROOT}/bin/clang)
set(CMAKE_CXX_COMPILER ${CG_LLVM_ROOT}/bin/clang++)
enable_language(C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
                    -Wno-c23-extensions -Wreserved-identifier -ffunction-sections -fdata-sections)
# --exclude-libs hides LLVM from the process, where other packages have an LLVM of their own.
add_link_options(-fuse-ld=lld LINKER:--gc-sections,--as-needed,--exclude-libs,ALL)

include(tools/cmake/Dependencies.cmake)
include(tools/cmake/Libraries.cmake)

add_subdirectory(include/cg)
add_subdirectory(lib)
add_subdirectory(python/bridge)
add_subdirectory(tools)
include(tools/cmake/Package.cmake)
