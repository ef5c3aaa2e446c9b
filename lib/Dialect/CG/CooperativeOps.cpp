#include "Verifiers.h"

using namespace mlir;
using namespace cg;

/// The shape of `tensor`, with another size in one dimension.
static Shape resize(Value tensor, size_t dimension, Size size) {
  Shape shape(getShape(tensor));
  shape[dimension] = size;
  return shape;
}

static bool hasShape(Value tensor, ArrayRef<Size> shape) {
  return !tensor || getShape(tensor) == shape;
}

LogicalResult ScanOp::verify() {
  if (getDimension() >= getShape(getSource()).size() || isHalf(getType().getElementType()))
    return emitOpError("needs one of its dimensions, and elements that are not of a half type");
  if (getLength().has_value() != (getCarries() != nullptr))
    return emitOpError("needs both carries and a length, or neither");
  if (Value carries = getCarries()) {
    ArrayRef<Size> shape = getShape(carries);
    Size parts = getDimension() < shape.size() ? shape[getDimension()] : 0;
    if (!hasShape(carries, resize(getSource(), getDimension(), parts)) ||
        getElementTypeOrSelf(carries) != getType().getElementType() ||
        (parts * *getLength()).hint() < getShape(getSource())[getDimension()].hint())
      return emitOpError("needs a carry of its element type for each part");
  }
  return verifyKind(*this, getKind());
}

LogicalResult SortOp::verify() {
  ArrayRef<Size> shape = getShape(getSource());
  if (shape.empty() || shape.back().min() < 1 || shape.back().max() > maxLength)
    return emitOpError("needs rows of 1 to ") << maxLength << " elements";
  if (getFirst() >= getEnd() ||
      std::cmp_greater(getEnd(), getElementBytes(getElementTypeOrSelf(getSource()))))
    return emitOpError("needs a range of its elements' bytes");
  if (getSummary() && (getEnd() != getFirst() + 1 ||
                       !hasShape(getSummary(), resize(getSource(), shape.size() - 1, digits + 1))))
    return emitOpError("has a summary, so it must sort by one byte and give ")
           << digits + 1 << " entries for each row";
  return success();
}

bool ScoresOp::isVectorLength(Size length) {
  constexpr int64_t longest = 256;
  return length.isConstant() && length != 0 && length.max() <= longest &&
         isKnownMultiple(length, 8);
}

static bool holdsVectors(Value tensor) {
  return getShape(tensor).size() == 4 && ScoresOp::isVectorLength(getShape(tensor)[3]);
}

LogicalResult ScoresOp::verify() {
  if (!holdsVectors(getRows()) || !holdsVectors(getColumns()))
    return emitOpError("needs operands of rank 4, whose last size is a multiple of 8 up to 256");
  Size columns = getShape(getColumns())[2];
  if (!hasShape(getColumns(), resize(getRows(), 2, columns)) ||
      !hasShape(getResult(), resize(getRows(), 3, columns)))
    return emitOpError("has shapes that do not agree");
  return success();
}

static LogicalResult verifyLists(AttendOp op, ArrayRef<Size> shape) {
  ArrayRef<int64_t> sides = op.getBlockSize().value_or(ArrayRef<int64_t>());
  OperandRange lists = op.getLists();
  if (lists.empty() && sides.empty())
    return success();
  if (lists.size() != 3 || sides.size() != 2 ||
      llvm::any_of(sides, [](int64_t side) { return side < 1 || side % AttendOp::blockStep != 0; }))
    return op.emitOpError("needs three lists, and blocks with two sides that are multiples of 16");
  Shape rows{shape[0], shape[1], ceilDiv(shape[2], sides[0])};
  ArrayRef<Size> blocks = getShape(lists[0]);
  if (blocks.size() != 4 || blocks.drop_back() != ArrayRef(rows) || blocks[3].min() < 1 ||
      !hasShape(lists[1], rows) || !hasShape(lists[2], rows))
    return op.emitOpError("needs lists with an entry for each row of blocks");
  return success();
}

LogicalResult AttendOp::verify() {
  size_t pairs = getWeights().size();
  if (pairs == 0 || getValues().size() != pairs || getSums().size() != pairs ||
      !llvm::all_equal(getWeights().getTypes()) || !llvm::all_equal(getValues().getTypes()) ||
      !llvm::all_equal(getSums().getTypes()))
    return emitOpError("needs as many weights as values and sums, each of one type");
  if (getSummary() ? pairs > 1 : getFactors() != nullptr)
    return emitOpError("takes one pair with a softmax, and no factors without one");
  Value values = getValues().front();
  ArrayRef<Size> shape = getShape(getWeights().front());
  if (!holdsVectors(values) || shape.size() != 4 || shape[3].min() < 1)
    return emitOpError("needs operands of rank 4, and at least one vector of values, whose length "
                       "is a multiple of 8 up to 256");
  Size width = getShape(values)[3];
  if (!hasShape(values, {shape[0], shape[1], shape[3], width}) ||
      !hasShape(getSums().front(), {shape[0], shape[1], shape[2], width}) ||
      !hasShape(getFactors(), shape) || !hasShape(getMask(), shape) ||
      !hasShape(getSummary(), shape.drop_back()))
    return emitOpError("has shapes that do not agree");
  return verifyLists(*this, shape);
}

LogicalResult GemmOp::verify() {
  size_t count = getRhs().size();
  if (count < 1 || count > maxProducts || getNumResults() != count ||
      !llvm::is_contained({size_t(0), count}, getBiases().size()) ||
      !llvm::all_equal(getRhs().getTypes()) || !llvm::all_equal(getResultTypes()))
    return emitOpError("needs one to four right operands of one type, each with a result of one "
                       "type, and a bias for each or for none");
  Type element = getElementTypeOrSelf(getLhs());
  if (getElementTypeOrSelf(getRhs().front()) != element ||
      getElementTypeOrSelf(getResult(0)) != element)
    return emitOpError("needs matrices and results of one element type");
  ArrayRef<Size> lhs = getShape(getLhs()), rhs = getShape(getRhs().front());
  if (lhs.size() != 3 || rhs.size() != 3 || lhs[0] != rhs[0] || lhs[2] != rhs[1] ||
      getNumElements(getResult(0)) != lhs[0] * lhs[1] * rhs[2] ||
      !llvm::all_of(getBiases(), [&](Value bias) { return hasShape(bias, rhs[2]); }))
    return emitOpError("has shapes that do not agree");
  if (lhs[2].min() < 1 || !rhs[2].isConstant() || !isKnownMultiple(rhs[2], 8))
    return emitOpError("needs a depth of at least 1, and a constant multiple of 8 as columns");
  return success();
}

LogicalResult DepthwiseOp::verify() {
  ArrayRef<Size> input = getShape(getInput()), filter = getShape(getFilter()),
                 result = getShape(getResult());
  auto isPairFrom = [](ArrayRef<int64_t> pair, int64_t least) {
    return pair.size() == 2 &&
           llvm::all_of(pair, [&](int64_t each) { return least <= each && each <= INT16_MAX; });
  };
  if (!isPairFrom(getStrides(), 1) || !isPairFrom(getPadding(), 0) ||
      !isPairFrom(getDilations(), 1))
    return emitOpError("needs two strides, amounts of padding and dilations, each below 32768");
  if (input.size() != 4 || filter.size() != 3 || result.size() != 4 || input[1] != filter[2] ||
      input.take_front(2) != result.take_front(2) || input[2].min() < 1 || input[3].min() < 1)
    return emitOpError("has shapes that do not agree");
  if (!areConstant(filter) || (filter[0] * filter[1]).max() > maxTaps)
    return emitOpError("needs a filter of constant sizes, with at most ") << maxTaps << " taps";
  return success();
}

LogicalResult SerialOp::verify() {
  auto isBufferOf = [](Value argument, Value init) {
    RankedTensorType type = getTensorType(init);
    return type.hasStaticShape() &&
           argument.getType() == MemRefType::get(type.getShape(), type.getElementType());
  };
  if (getInits().empty() || getInits().getTypes() != getResultTypes() ||
      !std::ranges::equal(getBody()->getArguments(), llvm::to_vector(getInits()), isBufferOf))
    return emitOpError("needs operands of fixed sizes, and for each a result and a buffer like it");
  return success();
}

/// The buffers are the op's own. Only an assertion keeps it alive without users.
void SerialOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  getBody()->walk([&](Operation *op) {
    if (op->getName().getStringRef() == "cf.assert")
      effects.emplace_back(MemoryEffects::Write::get());
  });
}
