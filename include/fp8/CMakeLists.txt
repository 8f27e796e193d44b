include_directories(${MLIR_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/include)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/Dialect)

set(LLVM_TARGET_DEFINITIONS Dialect/Ops.td)
mlir_tablegen(Dialect/Dialect.h.inc -gen-dialect-decls -dialect=fp8)
mlir_tablegen(Dialect/Dialect.cpp.inc -gen-dialect-defs -dialect=fp8)
mlir_tablegen(Dialect/Attributes.h.inc -gen-attrdef-decls -attrdefs-dialect=fp8)
mlir_tablegen(Dialect/Attributes.cpp.inc -gen-attrdef-defs -attrdefs-dialect=fp8)
mlir_tablegen(Dialect/Enums.h.inc -gen-enum-decls)
mlir_tablegen(Dialect/Enums.cpp.inc -gen-enum-defs)
mlir_tablegen(Dialect/Ops.h.inc -gen-op-decls)
mlir_tablegen(Dialect/Ops.cpp.inc -gen-op-defs)
mlir_tablegen(dialect.md -gen-dialect-doc -dialect=fp8)

set(LLVM_TARGET_DEFINITIONS Dialect/Interfaces.td)
mlir_tablegen(Dialect/Interfaces.h.inc -gen-op-interface-decls)
mlir_tablegen(Dialect/Interfaces.cpp.inc -gen-op-interface-defs)

set(LLVM_TARGET_DEFINITIONS Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name Fp8)
mlir_tablegen(passes.md -gen-pass-doc)

add_public_tablegen_target(fp8-tablegen)

# A test checks that the committed copies are current.
add_custom_target(update-docs
  COMMAND ${CMAKE_COMMAND} -E copy dialect.md passes.md ${PROJECT_SOURCE_DIR}/docs/reference
  DEPENDS fp8-tablegen)
