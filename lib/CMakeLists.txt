add_subdirectory(Runtime)
add_subdirectory(Target/Cpp)

# One shared library holds the compiler and its LLVM. The tools are thin wrappers around it.
add_library(cg_compiler SHARED)
# The wheel must load where libstdc++ and glibc are older than those that LLVM was built for.
add_library(cg_arc4random STATIC Arc4random.cpp)
target_link_libraries(cg_compiler PRIVATE cg_arc4random cg_llvm -static-libstdc++)
# The disk cache tells builds apart by their IDs.
target_link_options(cg_compiler PRIVATE LINKER:--no-undefined LINKER:--build-id=sha1)
install(TARGETS cg_compiler LIBRARY DESTINATION lib)

# The same code without LLVM, for projects that link an MLIR of their own.
add_library(cg_mlir STATIC)

add_library(cg_compiler_flags INTERFACE)
target_link_libraries(cg_compiler_flags INTERFACE cg_llvm)
target_compile_options(cg_compiler_flags INTERFACE -fno-exceptions "SHELL:-Xclang -fno-pch-timestamp")
file(CONFIGURE OUTPUT Precompiled.cpp CONTENT "")
add_library(cg_precompiled OBJECT ${CMAKE_CURRENT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(cg_precompiled PRIVATE cg_compiler_flags)
target_precompile_headers(cg_precompiled PRIVATE Precompiled.h)

# The parts of the compiler, from the bottom up. Each may also use what those in its USES may.
cg_add_compiler_library(cg_support FOLDERS Support HEADERS Support)
cg_add_compiler_library(cg_dialect FOLDERS Dialect/CG HEADERS Dialect/CG GENERATED Dialect/CG
                        USES cg_support)
cg_add_compiler_library(cg_aten_dialect FOLDERS Dialect/Aten HEADERS Dialect/Aten
                        GENERATED Dialect/Aten USES cg_dialect)
cg_add_compiler_library(cg_tm_tensor_dialect FOLDERS Dialect/TMTensor HEADERS Dialect/TMTensor
                        GENERATED Dialect/TMTensor)
cg_add_compiler_library(cg_torch_dialect FOLDERS Dialect/Torch HEADERS Dialect/Torch)

# Analyses read IR, and cannot see the builders.
cg_add_compiler_library(cg_analysis FOLDERS Analysis HEADERS Analysis USES cg_dialect)
cg_add_compiler_library(cg_builders FOLDERS Builders HEADERS Builders USES cg_analysis)
cg_add_headers(cg_passes HEADERS Passes.h GENERATED Passes.h.inc USES cg_analysis)

cg_add_compiler_library(cg_import_aten FOLDERS Import/Aten HEADERS Import
                        USES cg_aten_dialect cg_builders cg_passes cg_torch_dialect)
cg_add_compiler_library(cg_import_torch_mlir FOLDERS Import/TorchMlir
                        USES cg_aten_dialect cg_builders cg_passes cg_tm_tensor_dialect cg_torch_dialect)

cg_add_compiler_library(cg_tensors FOLDERS Transforms/Tensors USES cg_builders cg_passes)
cg_add_compiler_library(cg_placement FOLDERS Transforms/Placement Transforms/Placement/Layouts
                        USES cg_builders cg_passes)
cg_add_compiler_library(cg_fusion FOLDERS Transforms/Fusion USES cg_builders cg_passes)
cg_add_compiler_library(cg_commands FOLDERS Transforms/Commands USES cg_builders cg_passes)
cg_add_compiler_library(cg_verifiers FOLDERS Transforms/Verifiers USES cg_passes)

cg_add_compiler_library(cg_emitters FOLDERS Codegen/Emitters USES cg_builders cg_passes)
cg_add_compiler_library(cg_launches FOLDERS Codegen/Launches USES cg_builders cg_passes)
cg_add_compiler_library(cg_backends FOLDERS Codegen/Backends USES cg_builders cg_passes cg_runtime)
set_source_files_properties(Codegen/Backends/Ptx.cpp PROPERTIES
                            COMPILE_OPTIONS --embed-dir=${CG_NVVM_ROOT}/nvvm/libdevice)

cg_add_compiler_library(cg_plan FOLDERS Target/Plan HEADERS Target/Plan.h USES cg_analysis cg_runtime)
cg_add_compiler_library(cg_cpp FOLDERS Target/Cpp USES cg_plan)
cg_add_compiler_library(cg_report FOLDERS Target/Report HEADERS Target/Report.h USES cg_plan)

cg_add_compiler_library(cg_driver FOLDERS Driver HEADERS Driver
                        USES cg_import_aten cg_import_torch_mlir cg_report)
