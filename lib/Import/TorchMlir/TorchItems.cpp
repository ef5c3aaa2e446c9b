#include "TorchItems.h"
#include "cg/Dialect/Aten/AtenOps.h"

using namespace mlir;

namespace cg::torch {

static Attribute encode(Builder &b, const Item &item, SmallVector<Value> &tensors) {
  if (item.constant)
    return item.constant;
  if (!item.tensor)
    return b.getArrayAttr(
        llvm::map_to_vector(item.list, [&](const Item &each) { return encode(b, each, tensors); }));
  tensors.push_back(item.tensor);
  return aten::OperandAttr::get(b.getContext(), tensors.size() - 1, item.isNumber);
}

ResultRange createCall(ImplicitLocOpBuilder &b, StringRef callee, ArrayRef<Item> arguments,
                       TypeRange types, bool onHost) {
  SmallVector<Value> tensors;
  Attribute encoded = encode(b, {.list = arguments.vec()}, tensors);
  return aten::CallOp::create(b, types, callee, cast<ArrayAttr>(encoded), tensors, Value(), onHost)
      .getResults();
}

} // namespace cg::torch
