#include "TensorCores.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace cg {

static SmallVector<Value> callForFour(ImplicitLocOpBuilder &b, const Twine &name, Type each,
                                      ValueRange operands) {
  constexpr int64_t count = 4;
  auto type = LLVM::LLVMStructType::getLiteral(b.getContext(), SmallVector<Type>(count, each));
  Value all = LLVM::CallIntrinsicOp::create(b, type, b.getStringAttr(name), operands).getResults();
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t number) -> Value {
    return LLVM::ExtractValueOp::create(b, all, number);
  });
}

void multiplyFragments(ImplicitLocOpBuilder &b, Type element, ArrayRef<Value> rows,
                       ArrayRef<Value> columns, MutableArrayRef<Value> sums) {
  SmallVector<Value> operands;
  for (Value word : llvm::concat<const Value>(rows, columns))
    operands.push_back(
        element.isF16() ? LLVM::BitcastOp::create(b, VectorType::get(2, element), word) : word);
  llvm::append_range(operands, sums);
  llvm::copy(
      callForFour(b,
                  Twine("llvm.nvvm.mma.m16n8k16.row.col.") + (element.isF16() ? "f32.f32" : "bf16"),
                  b.getF32Type(), operands),
      sums.begin());
}

SmallVector<Value> loadMatrices(KernelBuilder &kernel, Value shared, AffineExpr address,
                                bool transposes) {
  return callForFour(kernel.b,
                     Twine("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.") +
                         (transposes ? "trans." : "") + "b16",
                     kernel.b.getI32Type(), kernel.getPointer(shared, address));
}

} // namespace cg
