// Imports the ops of the tensor dialect.

#include "Importers.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace cg {
namespace {

/// Empty if one depends on data.
std::optional<Shape> getKnownSizes(ArrayRef<OpFoldResult> indices) {
  Shape sizes;
  for (OpFoldResult index : indices) {
    std::optional<Size> size = getKnownSize(index);
    if (!size)
      return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes;
}

Value cloneIndex(OpBuilder &builder, Location loc, OpFoldResult index) {
  IRMapping mapping;
  auto scalar = dyn_cast<Value>(index);
  return scalar ? cloneScalar(builder, scalar, mapping)
                : getValueOrCreateConstantIndexOp(builder, loc, index);
}

/// In a generic over a slice, where the element lies in the whole tensor along a dimension.
Value getCoordinate(OpBuilder &builder, OffsetSizeAndStrideOpInterface op, size_t dimension) {
  Location loc = op.getLoc();
  Value steps =
      arith::MulIOp::create(builder, loc, linalg::IndexOp::create(builder, loc, dimension),
                            cloneIndex(builder, loc, op.getMixedStrides()[dimension]));
  return arith::AddIOp::create(builder, loc,
                               cloneIndex(builder, loc, op.getMixedOffsets()[dimension]), steps);
}

/// Stores each of `values` at the coordinates that `getIndex` computes in a generic over them.
Value scatterAt(OpBuilder &builder, Location loc, Value values, Value target,
                function_ref<Value(OpBuilder &, size_t dimension)> getIndex) {
  size_t rank = getShape(values).size();
  SmallVector<Value> indices;
  Index index;
  for (size_t dimension : llvm::seq(getShape(target).size())) {
    index.push_back(builder.getAffineDimExpr(rank + dimension));
    indices.push_back(
        createElementwise(builder, loc, getTensorType(values).clone(builder.getI64Type()), {},
                          [&](OpBuilder &nested, ValueRange) {
                            return arith::IndexCastOp::create(nested, loc, nested.getI64Type(),
                                                              getIndex(nested, dimension));
                          }));
  }
  return ScatterOp::create(builder, loc, target, values, indices,
                           AffineMap::get(rank + index.size(), 0, index, builder.getContext()),
                           getShape(target), /*combiner=*/nullptr);
}

Value scatterSlice(OpBuilder &builder, tensor::InsertSliceOp op, Value source) {
  return scatterAt(
      builder, op.getLoc(), source, op.getDest(),
      [&](OpBuilder &nested, size_t dimension) { return getCoordinate(nested, op, dimension); });
}

Value importElement(OpBuilder &builder, tensor::InsertOp op) {
  Value element = createFilled(builder, op.getLoc(), getTensorType({}, op), op.getScalar());
  if (op.getIndices().empty())
    return element;
  return scatterAt(builder, op.getLoc(), element, op.getDest(),
                   [&](OpBuilder &nested, size_t dimension) {
                     return cloneIndex(nested, op.getLoc(), op.getIndices()[dimension]);
                   });
}

/// The result of an op whose region gives an element for each index.
Value generate(OpBuilder &builder, Operation *op) {
  Block &body = op->getRegion(0).front();
  Value element = body.getTerminator()->getOperand(0);
  RankedTensorType type = getTensorType(op->getResult(0));
  if (llvm::all_of(body.getArguments(), [](Value index) { return index.use_empty(); }))
    return createFilled(builder, op->getLoc(), type, element);
  return createElementwise(builder, op->getLoc(), type, {}, [&](OpBuilder &nested, ValueRange) {
    IRMapping mapping;
    for (BlockArgument index : body.getArguments())
      mapping.map(index,
                  linalg::IndexOp::create(nested, op->getLoc(), index.getArgNumber()).getResult());
    return cloneScalar(nested, element, mapping);
  });
}

Replacements importSlice(OpBuilder &builder, tensor::ExtractSliceOp op) {
  std::optional<Shape> sizes = getKnownSizes(op.getMixedSizes()),
                       offsets = getKnownSizes(op.getMixedOffsets()),
                       steps = getKnownSizes(op.getMixedStrides());
  if (!sizes)
    return op.emitOpError("is unsupported with sizes that depend on data");
  Value slice;
  if (offsets && steps) {
    Index index;
    for (auto [i, offset, step] : llvm::enumerate(*offsets, *steps))
      index.push_back(builder.getAffineDimExpr(i) * step + offset);
    slice = createView(builder, op.getLoc(), op.getSource(), *sizes, index);
  } else {
    auto read = [&](OpBuilder &nested, ValueRange) {
      auto index = llvm::map_to_vector(llvm::seq(sizes->size()), [&](size_t dimension) {
        return getCoordinate(nested, op, dimension);
      });
      return tensor::ExtractOp::create(nested, op.getLoc(), op.getSource(), index);
    };
    slice = createElementwise(builder, op.getLoc(), getTensorType(*sizes, op), {}, read);
  }
  return {{createReshape(builder, op.getLoc(), slice, getShape(op))}};
}

Replacements importInsertion(OpBuilder &builder, tensor::InsertSliceOp op) {
  std::optional<Shape> sizes = getKnownSizes(op.getMixedSizes()),
                       offsets = getKnownSizes(op.getMixedOffsets()),
                       steps = getKnownSizes(op.getMixedStrides());
  if (!sizes)
    return op.emitOpError("is unsupported with sizes that depend on data");
  if (getNumElements(op.getSource()) == 0)
    return {{op.getDest()}};
  Value source = createReshape(builder, op.getLoc(), op.getSource(), *sizes);
  if (!offsets || !steps || llvm::any_of(*steps, [](Size step) { return step.min() < 1; }))
    return {{scatterSlice(builder, op, source)}};
  return {{InsertSliceOp::create(builder, op.getLoc(), op.getType(), source, op.getDest(),
                                 ArrayRef(*offsets), ArrayRef(*steps))
               .getResult()}};
}

Replacements importPad(OpBuilder &builder, tensor::PadOp op) {
  std::optional<Shape> lows = getKnownSizes(op.getMixedLowPad()),
                       highs = getKnownSizes(op.getMixedHighPad());
  if (!lows || !highs)
    return op.emitOpError("is unsupported with amounts that depend on data");
  return {{createPadOrCrop(builder, op.getLoc(), op.getSource(), generate(builder, op), *lows,
                           *highs)}};
}

Replacements importElements(OpBuilder &builder, tensor::FromElementsOp op) {
  RankedTensorType type = op.getType();
  if (getNumElements(getShape(type)) == 1)
    return {{createFilled(builder, op.getLoc(), type, op.getElements()[0])}};
  auto parts = llvm::map_to_vector(op.getElements(), [&](Value scalar) {
    return createFilled(builder, op.getLoc(), type.clone(ArrayRef<int64_t>{1}), scalar);
  });
  Value flat = createConcat(builder, op.getLoc(), 0, parts);
  return {{createReshape(builder, op.getLoc(), flat, getShape(type))}};
}

} // namespace

std::optional<Replacements> importTensorOp(OpBuilder &builder, Operation *op) {
  using Result = std::optional<Replacements>;
  auto replaceBy = [](Value value) -> Result { return Replacements({value}); };
  Location loc = op->getLoc();
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](tensor::ExtractSliceOp op) { return importSlice(builder, op); })
      .Case([&](tensor::InsertSliceOp op) { return importInsertion(builder, op); })
      .Case([&](tensor::InsertOp op) { return replaceBy(importElement(builder, op)); })
      .Case([&](tensor::PadOp op) { return importPad(builder, op); })
      .Case([&](tensor::GenerateOp op) { return replaceBy(generate(builder, op)); })
      .Case([&](tensor::FromElementsOp op) { return importElements(builder, op); })
      .Case([&](tensor::ConcatOp op) {
        return replaceBy(createConcat(builder, loc, op.getDim(), op.getInputs()));
      })
      .Case([&](tensor::SplatOp op) {
        return replaceBy(createFilled(builder, loc, op.getType(), op.getInput()));
      })
      .Case([&](tensor::CastOp op) {
        return replaceBy(createBroadcast(builder, loc, op.getSource(), getShape(op), {}));
      })
      .Case<tensor::ExpandShapeOp, tensor::CollapseShapeOp, tensor::ReshapeOp>([&](auto) {
        return replaceBy(
            createReshape(builder, loc, op->getOperand(0), getShape(op->getResult(0))));
      })
      .Default(std::nullopt);
}

} // namespace cg
