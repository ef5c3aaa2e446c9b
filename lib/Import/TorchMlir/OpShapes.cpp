// The shapes that the ops of `tensor`, `linalg` and `tm_tensor` give, and those that they need.

#include "Importers.h"
#include "ShapeInference.h"
#include "Symbols.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace cg {
namespace {

/// A size for each entry of a list of indices, or none where the entry depends on data.
using Entries = SmallVector<std::optional<Size>>;

class OpShapes {
public:
  OpShapes(ShapeInference &inference, Operation *op) : inference(inference), op(op) {}

  Operation *run() {
    TypeSwitch<Operation *>(op)
        .Case<tensor::EmptyOp, tensor::SplatOp>(
            [&](auto each) { takeSizes(each.getDynamicSizesMutable()); })
        .Case([&](tensor::GenerateOp each) { takeSizes(each.getDynamicExtentsMutable()); })
        .Case<tensor::PadOp, tensor::ExtractSliceOp, tensor::InsertSliceOp, tensor::ReshapeOp,
              tensor::ExpandShapeOp, tensor::CollapseShapeOp, tensor::ConcatOp, linalg::LinalgOp,
              tm_tensor::AttentionOp, tm_tensor::ScanOp, tm_tensor::ScatterOp, tm_tensor::SortOp,
              tm_tensor::TopkOp>([&](auto each) { infer(each); })
        .Default([&](Operation *) {
          if (op->hasTrait<OpTrait::Elementwise>() || isa<tensor::CastOp>(op))
            inferElementwise();
        });
    ValueRange outputs;
    if (auto writer = dyn_cast<DestinationStyleOpInterface>(op))
      outputs = writer.getDpsInits();
    else if (isa_and_present<tm_tensor::TMTensorDialect>(op->getDialect()))
      outputs = op->getOperands().take_back(op->getNumResults());
    for (auto [output, result] : llvm::zip(outputs, op->getResults()))
      inference.setShape(result, getShape(output));
    return op;
  }

private:
  void setShape(ArrayRef<Size> shape) { inference.setShape(op->getResult(0), shape); }
  Value createIndex(Size size) const {
    return ShapeInference::createSize(op, size, IndexType::get(op->getContext()));
  }

  SmallVector<Value> createSymbolicSizes(ArrayRef<Size> shape) const {
    SmallVector<Value> symbolic;
    for (Size size : shape)
      if (!size.isConstant())
        symbolic.push_back(createIndex(size));
    return symbolic;
  }

  template <typename Op, typename... Arguments>
  void replaceWith(const Arguments &...arguments) {
    op = IRRewriter(op).replaceOpWithNewOp<Op>(op, arguments...);
  }

  Shape requireKnown(const Entries &entries) {
    if (llvm::is_contained(entries, std::nullopt))
      inference.rejectUnknownSize(op);
    return llvm::map_to_vector(entries, [](std::optional<Size> size) { return size.value_or(1); });
  }

  /// Moves the constants of a mixed list into its attribute, and gives each other size a `cg.size`.
  Entries fold(MutableOperandRange operands, StringAttr attribute) {
    ArrayRef<int64_t> written = op->getAttrOfType<DenseI64ArrayAttr>(attribute).asArrayRef();
    // The verifier of `tensor.pad` lets a constant through that looks like the mark of an operand.
    if (llvm::count(written, ShapedType::kDynamic) != operands.size())
      return Entries(written.size());
    SmallVector<OpFoldResult> mixed =
        getMixedValues(written, ValueRange(operands), op->getContext());
    Entries entries;
    for (OpFoldResult &entry : mixed)
      if (std::optional<Size> size = entries.emplace_back(inference.getSize(entry)))
        entry = size->isConstant() ? OpFoldResult(Builder(op).getIndexAttr(size->hint()))
                                   : createIndex(*size);
    auto [constants, others] = decomposeMixedValues(mixed);
    operands.assign(others);
    op->setAttr(attribute, DenseI64ArrayAttr::get(op->getContext(), constants));
    return entries;
  }

  /// For an op that has an operand for each `?` of its result.
  void takeSizes(MutableOperandRange operands) {
    Entries entries;
    ValueRange given(operands);
    for (int64_t size : cast<ShapedType>(op->getResult(0).getType()).getShape())
      entries.push_back(ShapedType::isDynamic(size)
                            ? inference.getSize(std::exchange(given, given.drop_front()).front())
                            : size);
    Shape shape = requireKnown(entries);
    operands.assign(createSymbolicSizes(shape));
    setShape(shape);
  }

  void inferElementwise() {
    Shape shape(getShape(op->getOperands().back()));
    for (OpOperand &operand : op->getOpOperands())
      if (isa<TensorType>(operand.get().getType()))
        inference.coerce(operand, shape);
    for (Value result : op->getResults())
      inference.setShape(result, shape);
  }

  void infer(tensor::PadOp pad) {
    Shape shape(getShape(pad.getSource()));
    Shape lows = requireKnown(fold(pad.getLowMutable(), pad.getStaticLowAttrName())),
          highs = requireKnown(fold(pad.getHighMutable(), pad.getStaticHighAttrName()));
    for (auto [size, low, high] : llvm::zip_equal(shape, lows, highs))
      size += low + high;
    setShape(shape);
  }

  /// Gives the sizes of a slice of `whole`. Kernels check a place that depends on data.
  template <typename Op>
  Shape inferSlice(Op slice, ArrayRef<Size> whole) {
    Entries offsets = fold(slice.getOffsetsMutable(), slice.getStaticOffsetsAttrName());
    Shape sizes = requireKnown(fold(slice.getSizesMutable(), slice.getStaticSizesAttrName()));
    Entries steps = fold(slice.getStridesMutable(), slice.getStaticStridesAttrName());
    if (llvm::is_contained(sizes, 0))
      return sizes;
    constexpr StringLiteral rule = "a slice must lie in its tensor";
    for (auto [offset, size, step, limit] : llvm::zip_equal(offsets, sizes, steps, whole)) {
      if (!offset || !step)
        continue;
      bool descends = step->max() < 0;
      Size last = *offset + (size - 1) * *step;
      if (!descends)
        inference.requireAtMost(op, 0, *step, rule);
      inference.requireAtMost(op, 0, descends ? last : *offset, rule);
      inference.requireAtMost(op, (descends ? *offset : last) + 1, limit, rule);
    }
    return sizes;
  }

  void infer(tensor::ExtractSliceOp slice) {
    llvm::SmallBitVector dropped = slice.getDroppedDims();
    Shape sizes = inferSlice(slice, getShape(slice.getSource())), shape;
    for (auto [dimension, size] : llvm::enumerate(sizes))
      if (!dropped[dimension])
        shape.push_back(size);
    // Upstream's verifier refuses an empty slice at the end of a dimension.
    if (llvm::is_contained(shape, 0) && !inference.hasFailed())
      replaceWith<tensor::EmptyOp>(getTensorType(shape, slice), createSymbolicSizes(shape));
    setShape(shape);
  }

  void infer(tensor::InsertSliceOp slice) {
    SmallVector<int64_t> written(slice.getStaticSizes());
    Shape sizes = inferSlice(slice, getShape(slice.getDest())), shape;
    // The source may lack dimensions that are written as 1.
    ArrayRef<Size> source = getShape(slice.getSource());
    size_t surplus = sizes.size() - source.size();
    for (auto [size, constant] : llvm::zip_equal(sizes, written)) {
      if (surplus > 0 && constant == 1 &&
          (shape.size() == source.size() || source[shape.size()] != 1))
        --surplus;
      else
        shape.push_back(size);
    }
    inference.coerce(slice.getSourceMutable(), shape);
    if (llvm::is_contained(shape, 0))
      replaceWith<tensor::CastOp>(slice.getDest().getType(), slice.getDest());
  }

  /// The verifiers of the two other reshapes demand that a `?` stays one, so with symbols they
  /// become a `tensor.reshape`.
  void reshapeTo(ArrayRef<Size> shape) {
    if (!isTractable(shape))
      return inference.rejectUnknownSize(op);
    Value source = op->getOperand(0);
    inference.requireEqual(op, getNumElements(source), getNumElements(shape),
                           "a reshape must keep the number of elements");
    if (!isa<tensor::ReshapeOp>(op) && (!areConstant(shape) || !areConstant(getShape(source)))) {
      OpBuilder builder(op);
      auto sizes = llvm::map_to_vector(shape, [&](Size size) { return createIndex(size); });
      Value list = tensor::FromElementsOp::create(
          builder, op->getLoc(), getTensorType(Size(shape.size()), builder.getIndexType()), sizes);
      replaceWith<tensor::ReshapeOp>(op->getResult(0).getType(), source, list);
    }
    setShape(shape);
  }

  void infer(tensor::ReshapeOp reshape) {
    Entries entries(1);
    DenseIntElementsAttr constant;
    if (auto elements = reshape.getShape().getDefiningOp<tensor::FromElementsOp>())
      entries = llvm::map_to_vector(elements.getElements(),
                                    [&](Value size) { return inference.getSize(size); });
    else if (matchPattern(reshape.getShape(), m_Constant(&constant)))
      entries = llvm::map_to_vector(
          constant, [](const APInt &size) { return std::optional<Size>(size.getSExtValue()); });
    reshapeTo(requireKnown(entries));
  }

  void infer(tensor::ExpandShapeOp expansion) {
    reshapeTo(requireKnown(
        fold(expansion.getOutputShapeMutable(), expansion.getStaticOutputShapeAttrName())));
  }

  void infer(tensor::CollapseShapeOp collapse) {
    ArrayRef<Size> rest = getShape(collapse.getSrc());
    reshapeTo(llvm::map_to_vector(collapse.getReassociationIndices(), [&](ArrayRef<int64_t> group) {
      return getNumElements(
          std::exchange(rest, rest.drop_front(group.size())).take_front(group.size()));
    }));
  }

  /// Gives the operand the shape `like`, but for one dimension.
  void coerceAcross(OpOperand &operand, Shape like, size_t dimension) {
    like[dimension] = getShape(operand.get())[dimension];
    inference.coerce(operand, like);
  }

  void infer(tensor::ConcatOp concat) {
    Shape shape(getShape(concat.getOperand(0)));
    for (OpOperand &input : op->getOpOperands().drop_front()) {
      coerceAcross(input, shape, concat.getDim());
      shape[concat.getDim()] += getShape(input.get())[concat.getDim()];
    }
    setShape(shape);
  }

  void infer(linalg::LinalgOp structured) {
    Shape loops = getLoopSizes(structured);
    IndexSpace space(op->getContext());
    space.addVariables(loops);
    for (OpOperand &operand : op->getOpOperands()) {
      AffineMap map = structured.getMatchingIndexingMap(&operand);
      if (!isa<TensorType>(operand.get().getType()) || !isIndexMap(map))
        continue;
      Shape shape(getShape(operand.get()));
      for (auto [expr, size] : llvm::zip_equal(map.getResults(), shape)) {
        if (auto loop = dyn_cast<AffineDimExpr>(expr)) {
          size = loops[loop.getPosition()];
          continue;
        }
        // The op's own verifier checks constant sizes.
        if (llvm::is_contained(loops, 0) || (areConstant(loops) && size.isConstant()))
          continue;
        constexpr StringLiteral rule = "a window must fit in its tensor";
        for (auto [number, trips] : llvm::enumerate(loops))
          if (expr.isFunctionOfDim(number))
            inference.requireAtMost(op, 1, trips, rule);
        Interval bounds = space.getInterval(space.simplify(expr));
        inference.requireAtMost(op, 0, bounds.min, rule);
        inference.requireAtMost(op, bounds.max + 1, size, rule);
      }
      inference.coerce(operand, shape);
    }
  }

  void infer(tm_tensor::AttentionOp attention) {
    MutableArrayRef<OpOperand> operands = op->getOpOperands();
    ArrayRef<Size> query = getShape(operands[0].get());
    Size keys = getShape(operands[1].get())[1], width = getShape(operands[2].get())[2];
    inference.coerce(operands[1], {query[0], keys, query[2]});
    inference.coerce(operands[2], {query[0], keys, width});
    if (attention.getInputs().size() == 4) {
      Shape mask{query[0], query[1], keys};
      for (auto [size, own] : llvm::zip_equal(mask, getShape(operands[3].get())))
        size = own == 1 ? own : size;
      inference.coerce(operands[3], mask);
    }
    inference.coerce(operands.back(), {query[0], query[1], width});
  }

  void infer(tm_tensor::ScanOp scan) {
    Shape shape(getShape(op->getOperand(0)));
    inference.coerce(op->getOpOperand(1), shape);
    shape.erase(shape.begin() + scan.getDimension());
    inference.coerce(op->getOpOperand(2), shape);
  }

  void infer(tm_tensor::ScatterOp scatter) {
    ArrayRef<Size> updates = getShape(op->getOperand(0)), target = getShape(op->getOperand(2));
    inference.coerce(op->getOpOperand(1), {updates[0], scatter.getDimensionMap().size()});
    Shape slice(target.size() + 1 - updates.size(), 1);
    llvm::append_range(slice, updates.drop_front());
    // Kernels check an index that selects a single element.
    for (auto [dimension, size, limit] : llvm::enumerate(slice, target))
      if (size != 1 || !llvm::is_contained(scatter.getDimensionMap(), dimension))
        inference.requireAtMost(op, size, limit, "an update must fit in its target");
  }

  void infer(tm_tensor::SortOp /*sort*/) {
    for (OpOperand &operand : op->getOpOperands())
      inference.coerce(operand, getShape(op->getOperand(0)));
  }

  void infer(tm_tensor::TopkOp topk) {
    MutableArrayRef<OpOperand> outputs = op->getOpOperands().take_back(2);
    ArrayRef<Size> shape = getShape(op->getOperand(0));
    inference.coerce(op->getOpOperands().drop_back(2).back(), shape);
    coerceAcross(outputs[0], Shape(shape), topk.getDimension());
    inference.coerce(outputs[1], getShape(outputs[0].get()));
  }

  ShapeInference &inference;
  Operation *op;
};

} // namespace

Operation *inferTensorOp(ShapeInference &inference, Operation *op) {
  return OpShapes(inference, op).run();
}

} // namespace cg
