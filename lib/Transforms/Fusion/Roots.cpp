// The cost model that weighs storing a tensor against recomputing it.

#include "Fusion.h"
#include "cg/Analysis/Alternatives.h"
#include "cg/Analysis/Checks.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Matmuls.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Analysis/Pieces.h"
#include "cg/Analysis/Reductions.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {

namespace {

/// Below this many evaluations, a launch costs more than any arithmetic.
constexpr int64_t negligibleEvaluations = 1 << 12;
/// These bound the code of one root, and with it compile time and the number of its arguments.
constexpr int64_t maxCopies = 16;
constexpr int64_t maxTreeSize = 128;
/// A gather that reads at most one in this many elements of a tensor recomputes them, so that the
/// rest are never computed.
constexpr int64_t sparseGather = 64;
/// This many simple ops, as in a random number, cost as much as an exponential.
constexpr unsigned longBody = 64;

/// From this size on, a store and a load take longer than a few exponentials.
constexpr int64_t fewestMemoryBoundElements = 1 << 19, maxMemoryBoundRoots = 3;

/// From this size on, a mask or a bias of attention is recomputed whatever that costs, since its
/// memory is quadratic.
constexpr int64_t fewestQuadraticElements = 1 << 22;

int64_t countAtHints(Value tensor) { return getNumElements(tensor).hint(); }

/// Whether `op` costs more than moving its result does, however large that is.
bool isLong(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  return generic && (llvm::hasNItemsOrMore(*generic.getBody(), longBody) ||
                     llvm::any_of(*generic.getBody(), [](Operation &scalar) {
                       return scalar.getNumRegions() > 0 || isa<SpecialOp, math::PowFOp>(scalar) ||
                              llvm::any_of(scalar.getResultTypes(), llvm::IsaPred<Float64Type>);
                     }));
}

bool isExpensive(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (generic && llvm::hasNItemsOrMore(*generic.getBody(), longBody))
    return true;
  return generic && llvm::any_of(*generic.getBody(), [](Operation &scalar) {
           return (isa<math::MathDialect>(scalar.getDialect()) &&
                   !isa<math::AbsFOp, math::AbsIOp>(scalar)) ||
                  isa<arith::DivFOp, arith::RemFOp, SpecialOp>(scalar) ||
                  scalar.getNumRegions() > 0 || mayDivideByZero(&scalar);
         });
}

bool isCheap(Operation *op) {
  return !isExpensive(op) ||
         (countAtHints(op->getResult(0)) >= fewestMemoryBoundElements && !isLong(op));
}

/// Kernels carry half values in f32, and round only what they store. Were such a value stored in
/// one kernel and recomputed in another, the two would disagree, unless it is marked to be rounded.
bool leavesHalfUnrounded(Operation *op) {
  return isHalf(getElementTypeOrSelf(op->getResult(0))) && computesInHalf(op);
}

/// What the users of a tensor would ask of it, if it were not stored.
struct Demand {
  int64_t evaluations = 0;
  /// The number of places in generated code that compute it.
  int64_t copies = 0;
  /// Why it must be stored in any case, if it must.
  StringRef obstacle;
  /// How many of the copies every block of a matmul kernel repeats, to get its few rows or their
  /// norms.
  int64_t copiesInMatmuls = 0;
  bool isInFactor = false;
  /// Some user is a reduction, a window or the like, which cannot be part of a matmul's epilogue.
  bool isRearranged = false;
  /// Some user reads it through a view that leaves out elements for some sizes.
  bool isSymbolicPart = false;
  /// Some user is part of the weights of a `cg.attend`.
  bool isInWeights = false;
  /// If all users are, the fewest weights that one head has among those ops. Otherwise 0.
  std::optional<int64_t> weightsInHead = std::nullopt;
  /// The first few roots that compute it. Copies within one of those are mostly merged.
  llvm::SmallSetVector<Value, maxMemoryBoundRoots + 1> roots = {};

  bool isOnlyOfMatmuls() const {
    return obstacle.empty() && copies > 0 && copiesInMatmuls == copies;
  }
};

/// Whether `op` only reindexes, pads or converts its input.
bool isFree(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  auto pad = dyn_cast<InsertSliceOp>(op);
  return isa<ViewOp>(op) || (pad && getSplatValue(pad.getDest())) ||
         (generic &&
          llvm::all_of(generic.getBody()->without_terminator(), llvm::IsaPred<CastOpInterface>));
}

bool isTiledMatmul(Operation *op) {
  auto matmul = dyn_cast<ContractOp>(op);
  return matmul && MatmulSizes(matmul).rows.max() > maxSkinnyRows;
}

/// Whether the threads of `op` read each element of `input` many times, as they read keys.
bool isReread(Operation *op, Value input) {
  auto attend = dyn_cast<AttendOp>(op);
  return isa<ScoresOp, DepthwiseOp>(op) ||
         (attend && llvm::is_contained(attend.getValues(), input));
}

/// Whether `op` is a small matmul, and several of its blocks read the same elements of `input`.
bool isSharedFactor(Operation *op, Value input) {
  auto matmul = dyn_cast<ContractOp>(op);
  if (!matmul || input == matmul.getLhs())
    return matmul;
  return isTiledMatmul(op) &&
         (MatmulSizes(matmul).rows.max() > maxUnpackingRows || !getPackedBits(input));
}

/// Whether each element of `op` depends only on the input elements at the same position.
bool keepsElements(Operation *op) {
  if (auto view = dyn_cast<ViewOp>(op))
    return getNumElements(view) == getNumElements(view.getSource());
  return isa<linalg::GenericOp, RelayoutOp>(op);
}

/// Whether `op` is a view with symbols that is not known to be as large as its source.
bool mayDropElements(Operation *op) {
  auto view = dyn_cast<ViewOp>(op);
  Size growth = view ? getNumElements(view) - getNumElements(view.getSource()) : 0;
  return !growth.isConstant() && !isKnownNonNegative(growth);
}

class RootChooser {
public:
  RootChooser(Block &block, RefusalHandler refuse) : block(block), refuse(refuse) {}

  SetVector<Value> run() {
    for (Operation &op : block)
      if (isFusible(&op) && !isa<ReduceOp, ContractOp, ScoresOp, CooperativeOpInterface>(op) &&
          llvm::all_of(getTensorInputs(&op), [&](Value v) { return isMemoryFree(v); }))
        memoryFree.insert_range(op.getResults());
    for (Operation &op : block)
      if (isa<linalg::GenericOp, InsertSliceOp>(op) && !isAlwaysStored(&op) && isCheap(&op) &&
          readsLittle(&op))
        if (Loads found = findLoads(&op); std::ssize(found) <= maxCopies)
          loads[op.getResult(0)] = found;
    for (Operation &op : block)
      if (isRepeatableReduction(&op) ||
          (isFusible(&op) && !isAlwaysStored(&op) && !hasChecks(&op) &&
           llvm::any_of(getTensorInputs(&op), [&](Value v) { return normalized.contains(v); })))
        normalized.insert_range(op.getResults());
    for (Operation &op : block)
      if (isTiledMatmul(&op) || isa<GemmOp, DepthwiseOp>(op) ||
          (keepsElements(&op) &&
           llvm::any_of(op.getOperands(), [&](Value v) { return epilogues.contains(v); })))
        epilogues.insert_range(op.getResults());
    for (Operation &op : block)
      if (isa<ScoresOp>(op) ||
          (isa<linalg::GenericOp, ViewOp>(op) && !isAlwaysStored(&op) &&
           llvm::any_of(op.getOperands(), [&](Value v) { return scores.contains(v); })))
        scores.insert_range(op.getResults());
    for (Operation &op : llvm::reverse(block))
      visit(&op);
    limitTreeSizes();
    SetVector<Value> ordered;
    for (Operation &op : block)
      for (Value result : op.getResults())
        if (roots.contains(result))
          ordered.insert(result);
    return ordered;
  }

private:
  bool isMemoryFree(Value tensor) const {
    auto constant = tensor.getDefiningOp<arith::ConstantOp>();
    return memoryFree.contains(tensor) || tensor.getDefiningOp<SplatOp>() ||
           (constant && isa<SplatElementsAttr>(constant.getValue()));
  }

  using Loads = llvm::SmallSetVector<Value, 4>;

  /// What recomputing `op` would load. An input that itself reads little is recomputed too.
  Loads findLoads(Operation *op) const {
    Loads found;
    for (Value input : getTensorInputs(op)) {
      while (isReshape(input.getDefiningOp()))
        input = input.getDefiningOp()->getOperand(0);
      if (auto known = loads.find(input); known != loads.end())
        found.insert_range(known->second);
      else if (!isMemoryFree(input))
        found.insert(input);
    }
    return found;
  }

  /// Whether recomputing `op` reads no more than loading its result would.
  bool readsLittle(Operation *op) const {
    int64_t elements = 0, size = countAtHints(op->getResult(0));
    for (Value input : findLoads(op))
      elements += std::min(countAtHints(input), countAtHints(getViewBase(input)));
    return elements <= size + size / 4;
  }

  /// Whether `op` is like the mask of a dropout, which is a quarter of its random numbers.
  static bool narrowsLongWork(Operation *op) {
    auto getBytes = [](Value tensor) { return getElementBytes(getElementTypeOrSelf(tensor)); };
    return llvm::any_of(op->getOperands(), [&](Value input) {
      return input.hasOneUse() && isLong(input.getDefiningOp()) &&
             isExpensive(input.getDefiningOp()) && getBytes(input) > getBytes(op->getResult(0));
    });
  }

  /// The reason to store `tensor`, or nothing.
  StringRef findReason(Value tensor, const Demand &demand) const {
    Operation *op = tensor.getDefiningOp();
    int64_t size = countAtHints(tensor);
    if (!demand.obstacle.empty())
      return demand.obstacle;
    if (int64_t weights = demand.weightsInHead.value_or(0);
        weights > 0 && size >= std::max(weights, fewestQuadraticElements))
      return {};
    // A part of a tensor may be all of it at the hints.
    if (hasChecks(op) && (demand.evaluations < size || demand.copies > 1 || demand.isSymbolicPart))
      return "each of its elements must be checked, once";
    // Storing the scores, or a dropout's mask of their size, would take quadratic memory.
    if (scores.contains(tensor) ||
        (demand.isInWeights && !demand.isInFactor && demand.copies <= maxCopies &&
         demand.evaluations <= demand.copies * size && readsLittle(op)))
      return {};
    if (demand.copies > maxCopies)
      return "it has too many users to recompute it for each";
    if (demand.isInFactor && !isFree(op))
      return "each block of a matmul would recompute it";
    if (demand.isRearranged && epilogues.contains(tensor) && isHalf(getElementTypeOrSelf(tensor)))
      return "the kernel of a matmul computes it at no cost";
    if (demand.evaluations <= size)
      return {};
    if (demand.copies > 1 && narrowsLongWork(op))
      return "it is smaller than what it is computed from, which is too costly to recompute";
    // In training, this is what spares saving an activation for the backward pass.
    bool isMemoryBound = size >= fewestMemoryBoundElements && !isLong(op) &&
                         std::ssize(demand.roots) <= maxMemoryBoundRoots &&
                         demand.evaluations <= demand.copies * size;
    if (demand.copies > 1 && leavesHalfUnrounded(op) && !isMemoryBound)
      return "all its users must see the same rounding";
    if (demand.copies == 1 && demand.evaluations <= negligibleEvaluations)
      return {};
    // Most GPUs take dozens of times as long for float64, which an optimizer's numbers are in.
    if (isExpensive(op) && !isMemoryBound &&
        (demand.copies > 1 || size > 1 || getElementTypeOrSelf(tensor).isF64()))
      return "recomputing it for each read would cost more than storing it";
    if (demand.copies > 1 && !readsLittle(op))
      return "recomputing it would read more than storing it";
    if (demand.copies > 1 && size >= fewestTunedElements && !isFree(op) && !isMemoryFree(tensor) &&
        takes(op, Alternative::StoreShared))
      return "storing it was timed to be faster";
    return {};
  }

  void visit(Operation *op) {
    if (!isFusible(op)) {
      for (Value operand : op->getOperands())
        demands[operand].obstacle = isa<RoutineOpInterface>(op)   ? "a library call reads it"
                                    : isa<ForeignCallOp>(op)      ? "a foreign call reads it"
                                    : isa<ControlOpInterface>(op) ? "a branch or a loop reads it"
                                                                  : "it leaves the region";
      return;
    }
    if (isa<SerialOp>(op))
      return visitSerial(op);
    if (isa<CooperativeOpInterface>(op))
      return visitCooperative(op);
    auto scatter = dyn_cast<ScatterOp>(op);
    if (scatter)
      demands[scatter.getTarget()].obstacle = "a scatter overwrites part of it";
    for (OpResult tensor : op->getResults()) {
      if (!isNeeded(tensor))
        continue;
      Demand demand = demands.lookup(tensor);
      if (demand.isOnlyOfMatmuls() && demand.copies <= maxCopies && normalized.contains(tensor)) {
        // Repeating a norm in each block of a matmul costs less than a kernel of its own.
        if (isa<ReduceOp>(op))
          demand = {countAtHints(op->getOperand(0)), 1, {}, 1};
      } else if (!isa<ViewOp>(op)) {
        bool isInherent = isAlwaysStored(op) || tensor.use_empty();
        StringRef reason = isInherent ? "" : findReason(tensor, demand);
        if (isInherent || !reason.empty()) {
          roots.insert(tensor);
          Value iterated = scatter              ? scatter.getValues()
                           : isAlwaysStored(op) ? op->getOperand(0)
                                                : tensor;
          demand = {countAtHints(iterated), 1, {}};
          demand.roots.insert(tensor);
        }
        if (!reason.empty())
          refuse(tensor, reason);
        else if (demand.copies > 1 && demand.evaluations > countAtHints(tensor) &&
                 leavesHalfUnrounded(op) && !scores.contains(tensor))
          op->setAttr(roundedAttrName, UnitAttr::get(op->getContext()));
      }
      passOn(op, demand);
    }
  }

  /// All results come from one kernel, which reads its operands once.
  void visitCooperative(Operation *op) {
    auto isUsed = [](OpResult result) { return !result.use_empty(); };
    if (llvm::none_of(op->getOpResults(), isUsed))
      return;
    roots.insert_range(llvm::make_filter_range(op->getOpResults(), isUsed));
    Demand demand{.evaluations = countAtHints(op->getOperand(0)), .copies = 1};
    if (isa<AttendOp>(op)) {
      demand.isInWeights = true;
      demand.weightsInHead = getNumElements(getShape(op->getOperand(0)).drop_front(2)).hint();
    }
    passOn(op, demand);
    if (auto gemm = dyn_cast<GemmOp>(op))
      for (Value matrix : op->getOperands().drop_back(gemm.getBiases().size()))
        demands[matrix].obstacle = "a matmul loads it in tiles";
    if (auto depthwise = dyn_cast<DepthwiseOp>(op))
      demands[depthwise.getInput()].obstacle = "a stencil reads it";
  }

  /// The loop works in the memory of its results, used or not, and may read anything many times.
  void visitSerial(Operation *op) {
    roots.insert_range(op->getResults());
    for (Value tensor : getGathered(op))
      demands[tensor].obstacle = "a serial loop reads it";
    for (Value init : op->getOperands()) {
      demands[init].evaluations += countAtHints(init);
      demands[init].copies += 1;
    }
  }

  void passOn(Operation *op, const Demand &demand) {
    bool isPiecewise = !getPieces(op).empty();
    for (Value input : SetVector<Value>(llvm::from_range, getTensorInputs(op))) {
      Demand &total = demands[input];
      double share = isPiecewise ? static_cast<double>(countAtHints(input)) /
                                       static_cast<double>(countAtHints(op->getResult(0)))
                                 : 1;
      if (isReread(op, input)) {
        total.evaluations += countAtHints(input);
        total.copies += 1;
        total.isInFactor = total.isRearranged = true;
        total.weightsInHead = 0;
        continue;
      }
      total.weightsInHead =
          std::min(total.weightsInHead.value_or(INT64_MAX), demand.weightsInHead.value_or(0));
      total.isInWeights |= demand.isInWeights;
      total.evaluations = std::min<int64_t>(
          maxSpan,
          total.evaluations + std::llround(share * static_cast<double>(demand.evaluations)));
      total.copies += demand.copies;
      if (std::ssize(total.roots) <= maxMemoryBoundRoots)
        total.roots.insert_range(demand.roots);
      bool isFactor = isSharedFactor(op, input);
      if (!isFactor || !isTiledMatmul(op))
        total.copiesInMatmuls += isFactor ? demand.copies : demand.copiesInMatmuls;
      total.isInFactor |= isFactor || demand.isInFactor;
      total.isSymbolicPart |= demand.isSymbolicPart || mayDropElements(op);
      total.isRearranged |= demand.isRearranged || !keepsElements(op);
      if (!demand.obstacle.empty())
        total.obstacle = demand.obstacle;
      else if (!llvm::is_contained(op->getOperands(), input) && !isMemoryFree(input) &&
               demand.evaluations * sparseGather > countAtHints(input))
        total.obstacle = "it is gathered from";
    }
  }

  void limitTreeSizes() {
    DenseMap<Value, int64_t> sizes;
    for (Operation &op : block) {
      if (!isFusible(&op))
        continue;
      SmallVector<Value> inputs = llvm::map_to_vector(getTensorInputs(&op), getViewBase);
      auto getSize = [&](Value input) {
        return roots.contains(input) || scores.contains(input) ? 1 : sizes.lookup_or(input, 1);
      };
      auto getTotal = [&] { return llvm::sum_of(llvm::map_range(inputs, getSize), int64_t(1)); };
      while (getTotal() > maxTreeSize) {
        Value largest =
            *llvm::max_element(inputs, [&](Value a, Value b) { return getSize(a) < getSize(b); });
        if (getSize(largest) == 1)
          break;
        roots.insert(largest);
        refuse(largest, "the kernel would be too large");
      }
      sizes[op.getResult(0)] = getTotal();
    }
  }

  Block &block;
  RefusalHandler refuse;
  DenseSet<Value> roots, memoryFree;
  /// Repeatable reductions, and what is computed from them element by element.
  DenseSet<Value> normalized;
  /// Matmuls on tensor cores, and what is computed from them element by element.
  DenseSet<Value> epilogues;
  /// `cg.scores`, and likewise.
  DenseSet<Value> scores;
  /// `findLoads` of the tensors that are cheap to recompute.
  DenseMap<Value, Loads> loads;
  DenseMap<Value, Demand> demands;
};

} // namespace

SetVector<Value> chooseRoots(Block &block, RefusalHandler refuse) {
  return RootChooser(block, refuse).run();
}

} // namespace cg
