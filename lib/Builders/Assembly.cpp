#include "cg/Builders/Assembly.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace cg {

Operation *createAssembly(ImplicitLocOpBuilder &b, const Twine &text, StringRef constraints,
                          ValueRange operands) {
  return LLVM::InlineAsmOp::create(b, TypeRange(), operands, text.str(),
                                   (constraints + "~{memory}").str(), /*has_side_effects=*/true,
                                   /*is_align_stack=*/false, LLVM::TailCallKind::None, nullptr,
                                   nullptr);
}

Value createPureAssembly(ImplicitLocOpBuilder &b, StringRef text, StringRef constraints,
                         ValueRange operands) {
  return LLVM::InlineAsmOp::create(b, operands.front().getType(), operands, text, constraints,
                                   /*has_side_effects=*/false, /*is_align_stack=*/false,
                                   LLVM::TailCallKind::None, nullptr, nullptr)
      .getRes();
}

} // namespace cg
