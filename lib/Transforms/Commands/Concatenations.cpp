#include "Concatenations.h"
#include "cg/Support/IndexSpace.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace cg {
namespace {

/// Shorter runs would share the GPU's sectors of memory with those of another producer.
constexpr int64_t fewestRunBytes = 32;

/// The strides that the source of `view` must have for the view to have `strides`. There are some
/// if it only permutes, splits and merges dimensions. If the source is a `stack` of equal tensors,
/// these are the strides of each, and then the stride from one to the next.
std::optional<Strides> findSourceStrides(ViewOp view, ArrayRef<Size> strides, ConcatOp stack) {
  ArrayRef<Size> shape = getShape(view), sourceShape = getShape(view.getSource());
  if (!areConstant(sourceShape) || getNumElements(shape) != getNumElements(sourceShape))
    return std::nullopt;
  IndexSpace space(view.getContext());
  AffineExpr zero = getAffineConstantExpr(0, view.getContext());
  auto locate = [&](ArrayRef<AffineExpr> index) {
    Index reached = space.apply(view.getMap(), index);
    if (stack) {
      int64_t length = getShape(stack.getInputs().front())[stack.getDim()].hint();
      AffineExpr position = reached[stack.getDim()];
      reached[stack.getDim()] = space.simplify(position % length);
      reached.push_back(space.simplify(position.floorDiv(length)));
    }
    return reached;
  };
  Strides found(sourceShape.size() + (stack ? 1 : 0), 0);
  // A step along one dimension of the source is a step that divides some size of the view.
  auto tryStep = [&](size_t dimension, int64_t step) {
    Index index(shape.size(), zero);
    index[dimension] = zero + step;
    Index reached = locate(index);
    if (const auto *unit = llvm::find(reached, zero + 1);
        unit != reached.end() && llvm::count(reached, zero) + 1 == std::ssize(reached))
      found[unit - reached.begin()] = strides[dimension] * step;
  };
  for (auto [dimension, size] : llvm::enumerate(shape))
    for (int64_t factor = 1; size != 1 && factor * factor <= size.hint(); ++factor)
      if (size.hint() % factor == 0) {
        tryStep(dimension, factor);
        tryStep(dimension, size.hint() / std::max<int64_t>(factor, 2));
      }
  Index index = space.addVariables(shape);
  if (space.linearize(locate(index), found) != space.linearize(index, strides))
    return std::nullopt;
  return found;
}

/// TMA needs the alignment and the strides that its matrices were given.
bool takesAnyLayout(Operation *op) {
  auto fusion = dyn_cast<FusionOp>(op);
  return fusion && fusion.getOps<GemmOp>().empty();
}

using Places = llvm::MapVector<Value, StridedView>;

/// Adds where the fusion's operands must lie, for `tensor` in its body to lie at `place`.
bool findPlaces(Value tensor, StridedView place, Places &places) {
  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    Value operand = argument.getOwner()->getParentOp()->getOperand(argument.getArgNumber());
    for (auto [size, stride, own] :
         llvm::zip_equal(getShape(operand), place.strides, getStrides(operand)))
      stride = size == 1 ? own : stride;
    return places.try_emplace(operand, place).second;
  }
  if (auto relayout = tensor.getDefiningOp<RelayoutOp>())
    return !relayout.getApart() && findPlaces(relayout.getSource(), place, places);
  if (auto view = tensor.getDefiningOp<ViewOp>()) {
    auto stack = view.getSource().getDefiningOp<ConcatOp>();
    if (stack && !llvm::all_equal(stack.getInputs().getTypes()))
      stack = nullptr;
    std::optional<Strides> strides = findSourceStrides(view, place.strides, stack);
    if (!strides || !stack)
      return strides && findPlaces(view.getSource(), {place.base, place.offset, *strides}, places);
    Size step = strides->pop_back_val();
    return llvm::all_of(llvm::seq(std::ssize(stack.getInputs())), [&](int64_t number) {
      return findPlaces(stack.getInputs()[number],
                        {place.base, place.offset + step * number, *strides}, places);
    });
  }
  auto concat = tensor.getDefiningOp<ConcatOp>();
  return concat && llvm::all_of(concat.getInputs(), [&](Value input) {
           bool isFound = findPlaces(input, place, places);
           place.offset += getShape(input)[concat.getDim()] * place.strides[concat.getDim()];
           return isFound;
         });
}

/// Whether the producer of `tensor` would write as fast at `place`.
bool canWriteAt(Value tensor, const StridedView &place) {
  ArrayRef<Size> shape = getShape(tensor);
  int64_t bytes = getElementBytes(getElementTypeOrSelf(tensor));
  auto isAligned = [&](Size elements) { return isKnownMultiple(elements * bytes, vectorBytes); };
  for (auto [size, stride, own] : llvm::zip_equal(shape, place.strides, getStrides(tensor)))
    if (size != 1 &&
        (own == 1 ? stride != 1 || size.hint() * bytes < fewestRunBytes : !isAligned(stride)))
      return false;
  Operation *producer = tensor.getDefiningOp();
  if (auto routine = dyn_cast<AnyRoutineOp>(producer))
    return isAligned(place.offset) && isa<AttentionPassAttr>(routine.getRoutine()) &&
           isHalf(getElementTypeOrSelf(tensor)) && cast<OpResult>(tensor).getResultNumber() < 3;
  // The matrices of a batch must not interleave. cuDNN's fast convolutions need dense results.
  if (isa<MatmulOp>(producer))
    return isAligned(place.offset) &&
           (shape[0] == 1 || isKnownAtMost(shape[1] * place.strides[1], place.strides[0]));
  return isAligned(place.offset) && isa<FusionOp, AttentionOp>(producer);
}

} // namespace

InPlaceConcatenations::InPlaceConcatenations(func::FuncOp function) {
  // These share their memory with an earlier or a later tensor.
  DenseSet<Value> reused;
  SmallVector<FusionOp> fusions;
  function.walk([&](Operation *op) {
    for (OpResult result : op->getResults())
      if (Value overwritten = getOverwritten(result))
        reused.insert_range(ArrayRef<Value>{result, lookInside(overwritten)});
    if (auto fusion = dyn_cast<FusionOp>(op))
      fusions.push_back(fusion);
  });
  for (FusionOp fusion : llvm::reverse(fusions)) {
    Value joined = fusion.getResult(0);
    if (fusion.getNumResults() != 1 || fusion.getOps<ConcatOp>().empty() ||
        reused.contains(joined) || !areConstant(getShape(joined)) ||
        !areConstant(getStrides(joined)))
      continue;
    // Only kernels can read a tensor wherever it lies.
    auto canMove = [&](const Places::value_type &entry) {
      auto [tensor, place] = entry;
      return tensor.getDefiningOp() && tensor.getParentBlock() == fusion->getBlock() &&
             !reused.contains(tensor) && !places.contains(tensor) &&
             llvm::all_of(tensor.getUsers(), takesAnyLayout) && canWriteAt(tensor, place);
    };
    Strides strides = places.contains(joined) ? places[joined].strides : getStrides(joined);
    if (Places found;
        findPlaces(fusion.getBody()->getTerminator()->getOperand(0), {joined, 0, strides}, found) &&
        llvm::all_of(found, canMove)) {
      places.insert(found.begin(), found.end());
      needless.insert(fusion);
    }
  }
}

} // namespace cg
