// Imports the ops of the tensor dialect.

#include "Importers.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace cg {
namespace {

bool hasConstantPlace(OffsetSizeAndStrideOpInterface op) {
  return op.getOffsets().empty() && op.getStrides().empty();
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
  Value element =
      createFilled(builder, op.getLoc(), op.getType().clone(ArrayRef<int64_t>()), op.getScalar());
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
  if (!hasConstantPlace(op)) {
    auto read = [&](OpBuilder &nested, ValueRange) {
      auto index =
          llvm::map_to_vector(llvm::seq(op.getStaticSizes().size()), [&](size_t dimension) {
            return getCoordinate(nested, op, dimension);
          });
      return tensor::ExtractOp::create(nested, op.getLoc(), op.getSource(), index);
    };
    Value slice =
        createElementwise(builder, op.getLoc(), op.getType().clone(op.getStaticSizes()), {}, read);
    return {{createReshape(builder, op.getLoc(), slice, op.getType().getShape())}};
  }
  Index index;
  for (auto [i, offset, step] : llvm::enumerate(op.getStaticOffsets(), op.getStaticStrides()))
    index.push_back(builder.getAffineDimExpr(i) * step + offset);
  Value slice = createView(builder, op.getLoc(), op.getSource(), op.getStaticSizes(), index);
  return {{createReshape(builder, op.getLoc(), slice, op.getType().getShape())}};
}

Replacements importInsertion(OpBuilder &builder, tensor::InsertSliceOp op) {
  if (getNumElements(op.getSource()) == 0)
    return {{op.getDest()}};
  Value source = createReshape(builder, op.getLoc(), op.getSource(), op.getStaticSizes());
  if (!hasConstantPlace(op) ||
      llvm::any_of(op.getStaticStrides(), [](int64_t step) { return step < 1; }))
    return {{scatterSlice(builder, op, source)}};
  auto insertion = cast<tensor::InsertSliceOp>(builder.clone(*op));
  insertion.getSourceMutable().assign(source);
  return {{insertion.getResult()}};
}

Replacements importPad(OpBuilder &builder, tensor::PadOp op) {
  if (!op.getLow().empty() || !op.getHigh().empty())
    return op.emitOpError("is unsupported unless it pads by constant amounts");
  // Negative amounts crop.
  SmallVector<int64_t> offsets, sizes;
  Index crop;
  for (auto [i, size, low, high] :
       llvm::enumerate(getShape(op.getSource()), op.getStaticLow(), op.getStaticHigh())) {
    offsets.push_back(std::max<int64_t>(low, 0));
    sizes.push_back(
        std::max<int64_t>(size + std::min<int64_t>(low, 0) + std::min<int64_t>(high, 0), 0));
    crop.push_back(builder.getAffineDimExpr(i) + std::max<int64_t>(-low, 0));
  }
  Value background = generate(builder, op);
  if (getNumElements(sizes) == 0)
    return {{background}};
  Value source = createView(builder, op.getLoc(), op.getSource(), sizes, crop);
  Value padded = tensor::InsertSliceOp::create(
      builder, op.getLoc(), op.getResultType(), source, background, ValueRange(), ValueRange(),
      ValueRange(), offsets, sizes, SmallVector<int64_t>(sizes.size(), 1));
  return {{padded}};
}

Replacements importElements(OpBuilder &builder, tensor::FromElementsOp op) {
  RankedTensorType type = op.getType();
  if (type.getNumElements() == 1)
    return {{createFilled(builder, op.getLoc(), type, op.getElements()[0])}};
  auto parts = llvm::map_to_vector(op.getElements(), [&](Value scalar) {
    return createFilled(builder, op.getLoc(), type.clone(ArrayRef<int64_t>{1}), scalar);
  });
  Value flat = createConcat(builder, op.getLoc(), 0, parts);
  return {{createReshape(builder, op.getLoc(), flat, type.getShape())}};
}

} // namespace

std::optional<Replacements> importTensorOp(OpBuilder &builder, Operation *op) {
  using Result = std::optional<Replacements>;
  auto replaceBy = [](Value value) -> Result { return Replacements({value}); };
  if (auto slice = dyn_cast<OffsetSizeAndStrideOpInterface>(op); slice && !slice.getSizes().empty())
    return Replacements(op->emitOpError("is unsupported with sizes that are not constant"));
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
      .Case<tensor::ExpandShapeOp, tensor::CollapseShapeOp, tensor::ReshapeOp, tensor::CastOp>(
          [&](auto) {
            return replaceBy(
                createReshape(builder, loc, op->getOperand(0), getShape(op->getResult(0))));
          })
      .Default(std::nullopt);
}

} // namespace cg
