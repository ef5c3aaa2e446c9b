add_subdirectory(Runtime)
add_subdirectory(Target/Cpp)

# One shared library holds the compiler and its LLVM. The tools are thin wrappers around it.
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS
     Support/*.cpp Dialect/*.cpp Analysis/*.cpp Builders/*.cpp Import/*.cpp Transforms/*.cpp Codegen/*.cpp
     Target/*.cpp Driver/*.cpp)
list(FILTER compiler_sources EXCLUDE REGEX /lib/Target/Cpp/Project/)
add_library(cg_compiler SHARED ${compiler_sources})
add_dependencies(cg_compiler cg_tablegen cg_schema)
# The wheel must load where libstdc++ and glibc are older than those that LLVM was built for.
add_library(cg_arc4random STATIC Arc4random.cpp)
target_link_libraries(cg_compiler PRIVATE cg_arc4random cg_llvm -static-libstdc++)
# The disk cache tells builds apart by their IDs.
target_link_options(cg_compiler PRIVATE LINKER:--no-undefined LINKER:--build-id=sha1)
target_compile_options(cg_compiler PRIVATE -fno-exceptions "SHELL:-Xclang -fno-pch-timestamp")
target_precompile_headers(cg_compiler PRIVATE Precompiled.h)
set_source_files_properties(Codegen/Backends/Ptx.cpp PROPERTIES
                            COMPILE_OPTIONS --embed-dir=${CG_NVVM_ROOT}/nvvm/libdevice)
install(TARGETS cg_compiler LIBRARY DESTINATION lib)

# The same code without LLVM, for projects that link an MLIR of their own.
add_library(cg_mlir STATIC $<TARGET_OBJECTS:cg_compiler>)
set_target_properties(cg_mlir PROPERTIES LINKER_LANGUAGE CXX)
