include_directories(${MLIR_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/include)
foreach(dialect IN ITEMS Aten CG TMTensor)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/Dialect/${dialect})
endforeach()

set(LLVM_TARGET_DEFINITIONS Dialect/CG/CGOps.td)
foreach(kind IN ITEMS decls defs)
  if(kind STREQUAL decls)
    set(suffix h.inc)
  else()
    set(suffix cpp.inc)
  endif()
  mlir_tablegen(Dialect/CG/CGDialect.${suffix} -gen-dialect-${kind} -dialect=cg)
  mlir_tablegen(Dialect/CG/CGTypes.${suffix} -gen-typedef-${kind} -typedefs-dialect=cg)
  mlir_tablegen(Dialect/CG/CGAttrs.${suffix} -gen-attrdef-${kind} -attrdefs-dialect=cg)
  mlir_tablegen(Dialect/CG/CGOps.${suffix} -gen-op-${kind})
endforeach()

set(LLVM_TARGET_DEFINITIONS Dialect/CG/Interfaces.td)
mlir_tablegen(Dialect/CG/CGEnums.h.inc -gen-enum-decls)
mlir_tablegen(Dialect/CG/CGEnums.cpp.inc -gen-enum-defs)
mlir_tablegen(Dialect/CG/CGOpInterfaces.h.inc -gen-op-interface-decls)
mlir_tablegen(Dialect/CG/CGOpInterfaces.cpp.inc -gen-op-interface-defs)
mlir_tablegen(Dialect/CG/CGAttrInterfaces.h.inc -gen-attr-interface-decls)
mlir_tablegen(Dialect/CG/CGAttrInterfaces.cpp.inc -gen-attr-interface-defs)

set(LLVM_TARGET_DEFINITIONS Dialect/TMTensor/TMTensorOps.td)
mlir_tablegen(Dialect/TMTensor/TMTensorDialect.h.inc -gen-dialect-decls -dialect=tm_tensor)
mlir_tablegen(Dialect/TMTensor/TMTensorDialect.cpp.inc -gen-dialect-defs -dialect=tm_tensor)
mlir_tablegen(Dialect/TMTensor/TMTensorOps.h.inc -gen-op-decls)
mlir_tablegen(Dialect/TMTensor/TMTensorOps.cpp.inc -gen-op-defs)

set(LLVM_TARGET_DEFINITIONS Dialect/Aten/AtenOps.td)
mlir_tablegen(Dialect/Aten/AtenDialect.h.inc -gen-dialect-decls -dialect=aten)
mlir_tablegen(Dialect/Aten/AtenDialect.cpp.inc -gen-dialect-defs -dialect=aten)
mlir_tablegen(Dialect/Aten/AtenAttrs.h.inc -gen-attrdef-decls -attrdefs-dialect=aten)
mlir_tablegen(Dialect/Aten/AtenAttrs.cpp.inc -gen-attrdef-defs -attrdefs-dialect=aten)
mlir_tablegen(Dialect/Aten/AtenOps.h.inc -gen-op-decls)
mlir_tablegen(Dialect/Aten/AtenOps.cpp.inc -gen-op-defs)

set(LLVM_TARGET_DEFINITIONS Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name CG)
add_public_tablegen_target(cg_tablegen)

add_custom_command(
  OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/Runtime/Plan_generated.h
  COMMAND ${FLATC} --cpp --cpp-std c++17 --scoped-enums --gen-object-api
          -o ${CMAKE_CURRENT_BINARY_DIR}/Runtime ${CMAKE_CURRENT_SOURCE_DIR}/Runtime/Plan.fbs
  DEPENDS Runtime/Plan.fbs)
add_custom_target(cg_schema DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/Runtime/Plan_generated.h)
