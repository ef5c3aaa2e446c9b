// Imports torch-mlir's attention, scan, scatter, sort and top-k.

#include "Importers.h"
#include "cg/Analysis/Reductions.h"
#include "cg/Builders/Scalar.h"
#include "cg/Builders/Sort.h"
#include "cg/Builders/Tensors.h"
#include "cg/Dialect/Torch/TorchDialect.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>

using namespace mlir;

namespace cg {

/// torch-mlir merges batch and heads, which makes transposed operands unaddressable by strides.
/// The reshape of the result tells how to split them again.
static Size inferHeads(tm_tensor::AttentionOp op) {
  Size batch = getShape(op)[0];
  for (Operation *user : op->getUsers()) {
    if (auto expansion = dyn_cast<tensor::ExpandShapeOp>(user))
      return getShape(expansion)[expansion.getReassociationIndices()[0].back()];
    if (!isa<tensor::ReshapeOp>(user))
      continue;
    if (ArrayRef<Size> split = getShape(user->getResult(0));
        split.size() == 4 && split[0] * split[1] == batch)
      return split[1];
  }
  return batch;
}

static Value createBias(OpBuilder &builder, Location loc, Value mask, Type element) {
  RankedTensorType type = getTensorType(mask);
  if (isa<FloatType>(type.getElementType())) {
    bool fits = type.getElementType() == element || !isHalf(element);
    return createFloatCast(builder, loc, mask, fits ? element : builder.getF32Type());
  }
  auto buildBias = [&](OpBuilder &nested, ValueRange in) {
    auto constant = [&](double value) {
      return arith::ConstantOp::create(nested, loc, nested.getFloatAttr(element, value));
    };
    Value visible = constant(0), hidden = constant(-INFINITY);
    return arith::SelectOp::create(nested, loc, in[0], visible, hidden);
  };
  return createElementwise(builder, loc, type.clone(element), mask, buildBias);
}

Replacements importAttention(OpBuilder &builder, tm_tensor::AttentionOp op) {
  Location loc = op.getLoc();
  Type element = op.getType().getElementType();
  for (auto [index, input] : llvm::enumerate(op.getInputs())) {
    Type actual = getElementTypeOrSelf(input);
    if (index < 3 ? actual != element || !isa<FloatType>(actual)
                  : !isa<FloatType>(actual) && !actual.isInteger(1))
      return op.emitOpError("is unsupported with ") << actual << " in input " << index;
  }
  bool isCausal = false;
  for (NamedAttribute attribute : op->getDiscardableAttrs()) {
    auto flag = dyn_cast<BoolAttr>(attribute.getValue());
    if (attribute.getName() != "is_causal" || !flag)
      return op.emitOpError("is unsupported with the attribute ") << attribute.getName();
    isCausal = flag.getValue();
  }
  Size batch = getShape(op)[0], heads = inferHeads(op);
  auto splitHeads = [&](Value tensor) {
    ArrayRef<Size> shape = getShape(tensor);
    return createReshape(builder, loc, tensor, {batch / heads, heads, shape[1], shape[2]});
  };
  auto inputs = llvm::map_to_vector(op.getInputs().take_front(3), splitHeads);
  ArrayRef<Size> query = getShape(inputs[0]);
  Value bias;
  if (op.getInputs().size() == 4) {
    // The bias is computed before any broadcast, so that it is stored only once.
    Value mask = op.getInputs()[3];
    auto view = mask.getDefiningOp<ViewOp>();
    bias = createBias(builder, loc, view ? view.getSource() : mask, element);
    if (view)
      bias = createView(builder, loc, bias, getShape(mask), view.getMap().getResults());
    Index index;
    for (auto [dimension, size] : llvm::enumerate(getShape(mask)))
      index.push_back(builder.getAffineDimExpr(dimension) * (size == 1 ? 0 : 1));
    bias = splitHeads(
        createView(builder, loc, bias, {batch, query[2], getShape(inputs[1])[2]}, index));
  }
  if (!op.getScale() && !query[3].isConstant())
    return op.emitOpError("needs a scale, or a constant size of its heads") << torch::shapesAdvice;
  double scale =
      op.getScale() ? op.getScaleAttr().getValueAsDouble() : 1 / std::sqrt(query[3].hint());
  Value result = AttentionOp::create(
      builder, loc, getTensorType({query[0], heads, query[2], getShape(op)[2]}, element), inputs[0],
      inputs[1], inputs[2], bias,
      AttentionAttr::get(builder.getContext(), builder.getF64FloatAttr(scale), isCausal));
  return {{createReshape(builder, loc, result, getShape(op.getType()))}};
}

Replacements importScan(OpBuilder &builder, tm_tensor::ScanOp op) {
  Operation *combiner = op.getBody()->getTerminator()->getOperand(0).getDefiningOp();
  std::optional<arith::AtomicRMWKind> kind = getReductionKind(combiner);
  if (!kind || !op.getInclusive() ||
      !std::ranges::is_permutation(SmallVector<Value>(combiner->getOperands()),
                                   SmallVector<Value>(op.getBody()->getArguments())))
    return op.emitOpError("is unsupported unless it is inclusive, with one associative op");
  Location loc = op.getLoc();
  RankedTensorType type = op.getResult().getType();
  if (getNumElements(getShape(type)) == 0)
    return {{op.getInputs()[0], op.getOutputs()[1]}};

  int64_t dimension = op.getDimensionAttr().getInt(), rank = type.getRank();
  Value value = createScan(builder, loc, *kind, op.getInputs()[0], dimension), totals = value;
  // Without elements, the total keeps its first value.
  if (Shape one(getShape(type)); std::exchange(one[dimension], 1).min() == 0)
    totals = createConcat(builder, loc, dimension,
                          {createReshape(builder, loc, op.getOutputs()[1], one), value});
  Index last(builder.getMultiDimIdentityMap(rank - 1).getResults());
  last.insert(last.begin() + dimension,
              toAffine(builder.getContext(), getShape(totals)[dimension] - 1));
  return {{value, createView(builder, loc, totals, getShape(op.getTotal()), last)}};
}

/// Of updates that collide, the last is kept, as it would be in a loop.
static Value assignInOrder(ImplicitLocOpBuilder &b, Value target, Value values,
                           function_ref<Value(Value, Value, arith::AtomicRMWKind)> scatter) {
  Location loc = b.getLoc();
  Value numbers = createElementwise(b, loc, getTensorType(values).clone(b.getI64Type()), {},
                                    [&](OpBuilder &builder, ValueRange) {
                                      ImplicitLocOpBuilder nested(loc, builder);
                                      return getFlatPosition(nested, getShape(values), 0).value;
                                    });
  Value none =
      createSplat(b, loc, getTensorType(target).clone(b.getI64Type()), b.getI64IntegerAttr(-1));
  Value last = scatter(none, numbers, arith::AtomicRMWKind::maxs);
  Value flat = createReshape(b, loc, values, getNumElements(values));
  // The first element is read even where nothing is assigned, so there must be one.
  if (getNumElements(values).min() == 0)
    flat = createPad(b, loc, flat, {0}, {1}, b.getZeroAttr(getElementTypeOrSelf(flat)));
  return createElementwise(
      b, loc, getTensorType(target), {last, target}, [&](OpBuilder &builder, ValueRange in) {
        ImplicitLocOpBuilder nested(loc, builder);
        Scalar number{&nested, in[0], in[0].getType()};
        Value index = arith::IndexCastOp::create(nested, b.getIndexType(),
                                                 maximum(number, number.like(0)).value);
        return arith::SelectOp::create(nested, (number < 0).value, in[1],
                                       tensor::ExtractOp::create(nested, flat, index));
      });
}

Replacements importScatter(OpBuilder &builder, tm_tensor::ScatterOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), builder);
  Location loc = op.getLoc();
  Value updates = op.getInputs()[0], target = op.getOutputs()[0];
  Block &body = *op.getBody();
  Value next = body.getTerminator()->getOperand(0);
  DenseSet<Value> carried = findCarried(body.getArgument(1));
  std::optional<Combiner> combiner = matchCombiner(next, body.getArgument(1), carried);
  if (getNumElements(updates) == 0 || next == body.getArgument(1))
    return {{target}};
  if (!combiner && carried.contains(next))
    return op.emitOpError("is unsupported unless it assigns, or combines by one associative op");
  Value values = createElementwise(
      b, loc, getTensorType(updates), updates, [&](OpBuilder &nested, ValueRange in) {
        IRMapping mapping;
        mapping.map(body.getArgument(0), in[0]);
        return cloneScalar(nested, combiner ? combiner->term : next, mapping);
      });

  // An update is a slice of the last dimensions, and its row of indices says where that starts.
  ArrayRef<Size> shape = getShape(updates), whole = getShape(target);
  Value rows = createElementwise(b, loc, getTensorType(op.getInputs()[1]).clone(b.getI64Type()),
                                 op.getInputs()[1], [&](OpBuilder &nested, ValueRange in) {
                                   return convertScalarToDtype(nested, loc, in[0], b.getI64Type(),
                                                               /*isUnsignedCast=*/false);
                                 });
  Index index(whole.size() + 1 - shape.size(), b.getAffineConstantExpr(0));
  Shape extents(index.size(), 1), limits;
  llvm::append_range(index, b.getMultiDimIdentityMap(shape.size()).getResults().drop_front());
  llvm::append_range(extents, shape.drop_front());
  SmallVector<Value> indices;
  for (auto [column, dimension] : llvm::enumerate(op.getDimensionMap())) {
    AffineExpr start = b.getAffineDimExpr(shape.size() + column);
    index[dimension] = extents[dimension] == 1 ? start : start + index[dimension];
    limits.push_back(whole[dimension] - extents[dimension] + 1);
    if (extents[dimension].max() > 1 && limits.back().max() > 1 && !op.getUniqueIndices())
      return op.emitOpError("is unsupported with slices that may overlap in part");
    indices.push_back(
        createView(b, loc, rows, shape,
                   {b.getAffineDimExpr(0), b.getAffineConstantExpr(static_cast<int64_t>(column))}));
  }
  AffineMap map = AffineMap::get(shape.size() + indices.size(), 0, index, b.getContext());
  auto scatter = [&](Value into, Value each, std::optional<arith::AtomicRMWKind> kind) -> Value {
    return ScatterOp::create(b, into, each, indices, map, limits,
                             kind ? arith::AtomicRMWKindAttr::get(b.getContext(), *kind) : nullptr);
  };
  if (combiner)
    return {{scatter(target, values, combiner->kind)}};
  return {{op.getUniqueIndices() ? scatter(target, values, std::nullopt)
                                 : assignInOrder(b, target, values, scatter)}};
}

namespace {

/// What a region sorts by, if it compares the two elements of one tensor.
struct Comparator {
  static std::optional<Comparator> of(Operation *op) {
    Block &body = op->getRegion(0).front();
    Operation *comparison = body.getTerminator()->getOperand(0).getDefiningOp();
    StringRef predicate;
    if (auto floats = dyn_cast_if_present<arith::CmpFOp>(comparison))
      predicate = stringifyEnum(floats.getPredicate());
    else if (auto integers = dyn_cast_if_present<arith::CmpIOp>(comparison))
      predicate = stringifyEnum(integers.getPredicate());
    for (unsigned left : llvm::seq(body.getNumArguments())) {
      if (predicate.size() != 3 || !StringRef("lg").contains(predicate[1]) ||
          comparison->getOperand(0) != body.getArgument(left) ||
          comparison->getOperand(1) != body.getArgument(left ^ 1))
        continue;
      Type dtype = body.getArgument(left).getType();
      if (dtype.isInteger() && !dtype.isInteger(1) && predicate[0] == 'u')
        dtype = IntegerType::get(op->getContext(), dtype.getIntOrFloatBitWidth(),
                                 IntegerType::Unsigned);
      return Comparator{left / 2, {dtype, (predicate[1] == 'g') == (left % 2 == 0)}};
    }
    op->emitOpError("is unsupported unless it orders by one comparison of one tensor's elements");
    return std::nullopt;
  }

  unsigned tensor;
  Ordering ordering;
};

} // namespace

/// Sorts `tensors` together, and keeps the part that has the shape of the op's results.
static Replacements sortTogether(ImplicitLocOpBuilder &b, Operation *op, ValueRange tensors,
                                 int64_t dimension) {
  std::optional<Comparator> by = Comparator::of(op);
  if (!by)
    return failure();
  Sorted sorted = createSort(b, tensors[by->tensor], dimension,
                             getShape(op->getResult(0))[dimension], by->ordering);
  return llvm::map_to_vector(tensors, [&](Value each) {
    return each == tensors[by->tensor] ? sorted.values
                                       : createTake(b, each, sorted.positions, dimension);
  });
}

Replacements importSort(OpBuilder &builder, tm_tensor::SortOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), builder);
  if (getNumElements(op.getResult(0)) == 0)
    return SmallVector<Value>(op.getOutputs());
  return sortTogether(b, op, op.getOutputs(), op.getDimensionAttr().getInt());
}

Replacements importTopk(OpBuilder &builder, tm_tensor::TopkOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), builder);
  int64_t dimension = op.getDimensionAttr().getInt();
  SmallVector<Value> tensors(op.getInputs());
  if (getNumElements(op.getValues()) == 0 || getNumElements(tensors[0]) == 0)
    return SmallVector<Value>(op.getOutputs());
  Type position = getElementTypeOrSelf(op.getPositions());
  if (tensors.size() == 1)
    tensors.push_back(createElementwise(b, op.getLoc(), getTensorType(tensors[0]).clone(position),
                                        {}, [&](OpBuilder &builder, ValueRange) {
                                          ImplicitLocOpBuilder nested(op.getLoc(), builder);
                                          return getPosition(nested, dimension).to(position).value;
                                        }));
  // The initial values in the outputs are candidates for the top k too.
  for (auto [tensor, output] : llvm::zip_equal(tensors, op.getOutputs()))
    tensor = createConcat(b, op.getLoc(), dimension, {tensor, output});
  return sortTogether(b, op, tensors, dimension);
}

} // namespace cg
