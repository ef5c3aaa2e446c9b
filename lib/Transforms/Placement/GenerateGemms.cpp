#include "cg/Analysis/Alternatives.h"
#include "cg/Analysis/Checks.h"
#include "cg/Analysis/Gemms.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_GENERATEGEMMS
#include "cg/Passes.h.inc"

namespace {

/// What an H100 was measured to do: the library's multiplications, and bytes of memory, in a
/// nanosecond; and the nanoseconds that a library call and an elementwise kernel take at least.
constexpr double libraryRate = 345'000, memoryRate = 2900, libraryLatency = 3500,
                 kernelLatency = 1500;
/// Fewer rows leave most of a tile empty.
constexpr int64_t fewestRows = 128;
/// The order of the tiles relies on the L2 cache holding the smaller operand.
constexpr int64_t mostCachedBytes = 36 << 20;

/// The elementwise work that would join the kernel of a matmul.
struct Epilogue {
  explicit Epilogue(Operation *matmul);

  /// The tensors that it computes, and views of them.
  DenseSet<Value> tensors;
  int64_t instructions = 0, window = 1;
  /// How often less the result's size would go through memory.
  int64_t savedPasses = 0;
};

/// Whether each element of the view's source is read once, and in the order of memory.
bool keepsOrder(ViewOp view) {
  std::optional<StridedView> strided = getStridedView(view);
  return strided && isDense(getShape(view), strided->strides) &&
         getNumElements(view) == getNumElements(view.getSource());
}

/// Whether `view` is one half of each head of a tensor of `size` elements, as a rotary embedding
/// reads them: the lower or upper elements, or the even or odd ones.
bool halvesHeads(ViewOp view, Size size) {
  std::optional<StridedView> strided = getStridedView(view);
  if (!strided || getNumElements(view) * 2 != size)
    return false;
  Size half = getShape(view).back();
  return half.isConstant() && llvm::isPowerOf2_64(half.max()) && 2 * half.max() <= widestWindow &&
         strided->strides.back().max() <= 2;
}

Epilogue::Epilogue(Operation *matmul) : tensors{matmul->getResult(0)} {
  constexpr int64_t mostOps = 96;
  auto chunked = dyn_cast<MatmulOp>(matmul);
  Size size = getNumElements(matmul->getResult(0)),
       chunk = size / (chunked ? countChunks(chunked) : 1);
  // What depends on the result in any other way needs another kernel first.
  DenseSet<Value> later;
  Operation *op = matmul->getNextNode();
  for (int64_t count = 0; op && count < mostOps; op = op->getNextNode(), ++count) {
    SmallVector<Value> inputs = getTensorInputs(op);
    bool follows = llvm::any_of(inputs, [&](Value v) { return tensors.contains(v); }),
         isLater = llvm::any_of(inputs, [&](Value v) { return later.contains(v); });
    auto view = dyn_cast<ViewOp>(op);
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (view && follows && !isLater && chunk == size && halvesHeads(view, size))
      window = std::max(window, 2 * getShape(view).back().max());
    bool joins = false;
    if (generic)
      joins = !isAlwaysStored(op) && getGathered(op).empty();
    else if (isa<ConcatOp>(op))
      joins = window > 1 && getNumElements(op->getResult(0)) == size;
    else if (view)
      joins = keepsOrder(view) || (chunk != size && getNumElements(view) == chunk) ||
              (window > 1 && halvesHeads(view, size));
    if (!follows || isLater || !joins) {
      if (follows || isLater)
        later.insert_range(op->getResults());
      continue;
    }
    tensors.insert(op->getResult(0));
    if (generic)
      instructions += estimateInstructions(generic);
  }
  for (Value tensor : tensors) {
    auto generic = getViewBase(tensor).getDefiningOp<linalg::GenericOp>();
    if (!generic && !getViewBase(tensor).getDefiningOp<ConcatOp>())
      continue;
    // Half of each head cannot be stored by the kernel of the whole.
    if (window > 1 && getNumElements(getViewBase(tensor)) != size)
      continue;
    // A kernel of its own would have read the result, and the library have written it.
    if (llvm::any_of(tensor.getUsers(), [](Operation *user) {
          return !isFusible(user) || isa<CooperativeOpInterface, ScoresOp>(user);
        }))
      savedPasses = 2;
    // A norm that follows a residual then reads one tensor for two.
    if (generic && window == 1 && isHalf(getElementTypeOrSelf(tensor)) &&
        generic.getInputs().size() == 2 && llvm::all_of(generic.getInputs(), [&](Value input) {
          return getNumElements(getViewBase(input)) == size;
        }))
      savedPasses = std::max<int64_t>(savedPasses, 1);
  }
}

/// A library call as a `cg.gemm` would take it.
struct Candidate {
  Operation *op;
  Value lhs, rhs, bias;
  bool isTransposed = false;
};

std::optional<Candidate> describe(OpBuilder &builder, Operation *op) {
  if (!isa<MatmulOp, ConvolutionOp>(op))
    return std::nullopt;
  Candidate candidate{op, op->getOperand(0), op->getOperand(1)};
  Value result = op->getResult(0);
  Type element = getElementTypeOrSelf(result);
  if (!isHalf(element) || getElementTypeOrSelf(candidate.lhs) != element ||
      getNumElements(result) == 0 || !isDense(getShape(result), getStrides(result)))
    return std::nullopt;
  builder.setInsertionPoint(op);
  if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
    ConvolutionAttr routine = convolution.getRoutine();
    ArrayRef<Size> input = getShape(candidate.lhs), filter = getShape(candidate.rhs);
    if (routine.getGroups() != 1 || getNumElements(filter.drop_front(2)) != 1 ||
        input.drop_front(2) != getShape(result).drop_front(2) || getStrides(result)[1] != 1 ||
        llvm::any_of(routine.getPadding().asArrayRef(), [](int64_t each) { return each != 0; }) ||
        llvm::any_of(routine.getStrides().asArrayRef(), [](int64_t each) { return each != 1; }))
      return std::nullopt;
    Shape pixels(input);
    pixels.erase(pixels.begin() + 1);
    Shape lhs{1, getNumElements(pixels), input[1]}, rhs{1, input[1], filter[0]};
    IndexSpace rows(op->getContext()), columns(op->getContext());
    Index i = rows.addVariables(lhs), j = columns.addVariables(rhs),
          pixel = rows.unflatten(i[1], pixels), tap{j[2], j[1]};
    pixel.insert(pixel.begin() + 1, i[2]);
    tap.resize(filter.size(), j[0]);
    candidate.lhs = createView(builder, op->getLoc(), candidate.lhs, lhs, pixel);
    candidate.rhs = createView(builder, op->getLoc(), candidate.rhs, rhs, tap);
  } else if (Value bias = cast<MatmulOp>(op).getBias()) {
    candidate.bias = createReshape(builder, op->getLoc(), bias, getShape(result)[2]);
  }
  ArrayRef<Size> rhs = getShape(candidate.rhs);
  std::optional<TiledMatrix> left = TiledMatrix::get(candidate.lhs, /*isRight=*/false),
                             right = TiledMatrix::get(candidate.rhs, /*isRight=*/true);
  if (!left || !right ||
      std::min(getAlignment(left->base), getAlignment(right->base)) < vectorBytes ||
      !rhs[2].isConstant() || !isKnownMultiple(rhs[2], 8) || rhs[1].min() < 1 ||
      getNumElements(result).max() / rhs[2].max() > INT32_MAX / 2 / rhs[2].max() * 64)
    return std::nullopt;
  candidate.isTransposed = right->isTransposed;
  return candidate;
}

class Generator {
public:
  Generator(MLIRContext *context, const Chip &chip) : builder(context), chip(chip) {}

  /// Gives the ops that it has replaced.
  SmallVector<Operation *> tryToGenerate(Operation *op) {
    std::optional<Candidate> first = describe(builder, op);
    if (!first)
      return {};
    Epilogue epilogue(op);
    SmallVector<Candidate> members{*first};
    auto matmul = dyn_cast<MatmulOp>(op);
    int64_t chunks = matmul ? countChunks(matmul) : 1;
    if (epilogue.savedPasses < 2 || !isKnownMultiple(getShape(first->rhs)[2], 8 * chunks))
      chunks = 1;
    if (std::optional<Candidate> partner =
            chunks == 1 ? findPartner(*first, epilogue) : std::nullopt)
      members.push_back(*partner);
    if (!isWorthwhile(members, chunks, epilogue))
      return {};
    generate(members, chunks);
    return llvm::map_to_vector(members, [](const Candidate &each) { return each.op; });
  }

private:
  /// A later matmul of the same left operand, whose result joins the epilogue, as in a SwiGLU.
  std::optional<Candidate> findPartner(const Candidate &first, const Epilogue &epilogue) {
    if (!isa<MatmulOp>(first.op))
      return std::nullopt;
    auto isEarlier = [&](Value tensor) {
      Operation *producer = getViewBase(tensor).getDefiningOp();
      return !producer || producer->isBeforeInBlock(first.op);
    };
    // Autocast converts each weight just before its matmul.
    auto isAvailable = [&](Value tensor) {
      auto cast = getViewBase(tensor).getDefiningOp<linalg::GenericOp>();
      return isEarlier(tensor) || (cast && !hasChecks(cast) && getGathered(cast).empty() &&
                                   llvm::all_of(getUsedValues(cast), [&](Value used) {
                                     return isEarlier(used) || isConstantLike(used.getDefiningOp());
                                   }));
    };
    SmallVector<Operation *> users(first.lhs.getUsers());
    llvm::erase_if(users, [&](Operation *user) {
      return !isa<MatmulOp>(user) || !first.op->isBeforeInBlock(user) ||
             user->getOperand(0) != first.lhs ||
             user->getOperandTypes() != first.op->getOperandTypes() ||
             !llvm::all_of(user->getOperands(), isAvailable);
    });
    llvm::sort(users, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    for (Operation *user : ArrayRef(users).take_front(GemmOp::maxProducts)) {
      std::optional<Candidate> other = describe(builder, user);
      if (other && other->isTransposed == first.isTransposed &&
          llvm::any_of(Epilogue(user).tensors,
                       [&](Value v) { return epilogue.tensors.contains(v); }))
        return other;
    }
    return std::nullopt;
  }

  bool isWorthwhile(ArrayRef<Candidate> members, int64_t chunks, const Epilogue &epilogue) const {
    const Candidate &first = members.front();
    ArrayRef<Size> lhs = getShape(first.lhs);
    MatmulSizes sizes(lhs[0], lhs[1], getShape(first.rhs)[2] / chunks, lhs[2]);
    sizes.matmuls = chunks * std::ssize(members);
    auto rows = static_cast<double>(sizes.rows.hint()),
         depth = static_cast<double>(sizes.depth.hint()),
         columns = static_cast<double>(sizes.matmuls * sizes.columns.hint()),
         batch = static_cast<double>(sizes.batch.hint());
    if (rows < fewestRows || 2 * std::min(rows, columns) * depth > mostCachedBytes)
      return false;
    double own =
        chooseGemmTiling(sizes, first.isTransposed, epilogue.instructions, epilogue.window, chip)
            .nanoseconds;
    if (std::isinf(own))
      return false;
    double scale = static_cast<double>(chip.multiprocessors) / 132;
    double pass = 2 * batch * rows * columns / memoryRate / scale,
           moving = pass + 2 * batch * (rows + columns) * depth / memoryRate / scale;
    double library = libraryLatency * static_cast<double>(members.size()) +
                     std::max(batch * rows * columns * depth / libraryRate / scale, moving);
    // An epilogue's arithmetic takes its time in a kernel of its own too.
    double arithmetic =
        batch * rows * static_cast<double>(sizes.columns.hint() * epilogue.instructions) / 24'000;
    library += epilogue.savedPasses == 2 ? kernelLatency + std::max(2 * pass, arithmetic / scale)
                                         : static_cast<double>(epilogue.savedPasses) * pass;
    if (epilogue.savedPasses > 0 && std::max(own, moving) < library)
      return !takes(first.op, Alternative::LibraryGemms);
    return own < 1.25 * library && takes(first.op, Alternative::MoreGemms);
  }

  /// Moves the ops that lead to `tensor` before the builder's place.
  void bringForward(Value tensor) {
    Operation *op = tensor.getDefiningOp(), *place = &*builder.getInsertionPoint();
    if (op && !op->isBeforeInBlock(place)) {
      for (Value used : getUsedValues(op))
        bringForward(used);
      op->moveBefore(place);
    }
  }

  void generate(ArrayRef<Candidate> members, int64_t chunks) {
    Operation *op = members.front().op;
    Location loc = op->getLoc();
    builder.setInsertionPoint(op);
    Shape shape(getShape(members.front().rhs));
    shape[2] /= chunks;
    ArrayRef<AffineExpr> i = builder.getMultiDimIdentityMap(3).getResults();
    SmallVector<Value> matrices, biases;
    for (const Candidate &member : members) {
      bringForward(member.rhs);
      if (member.bias)
        bringForward(member.bias);
      for (int64_t chunk : llvm::seq(chunks)) {
        matrices.push_back(
            createView(builder, loc, member.rhs, shape, {i[0], i[1], i[2] + shape[2] * chunk}));
        if (member.bias)
          biases.push_back(
              createView(builder, loc, member.bias, shape[2], i[0] + shape[2] * chunk));
      }
    }
    Shape results(getShape(op->getResult(0)));
    results.back() /= chunks;
    auto gemm = GemmOp::create(
        builder, loc, SmallVector<Type>(matrices.size(), getTensorType(results, op->getResult(0))),
        members.front().lhs, matrices, biases);
    if (chunks > 1)
      return op->getResult(0).replaceAllUsesWith(createConcat(builder, loc, 2, gemm.getProducts()));
    setStrides(gemm, getStrides(op->getResult(0)));
    for (auto [member, product] : llvm::zip_equal(members, gemm.getProducts()))
      member.op->getResult(0).replaceAllUsesWith(product);
  }

  OpBuilder builder;
  const Chip &chip;
};

struct GenerateGemms : impl::GenerateGemmsBase<GenerateGemms> {
  using Base::Base;

  void runOnTensors() override {
    Chip target(multiprocessors, chip);
    if (!target.hasWarpgroupMatmuls)
      return;
    Generator generator(&getContext(), target);
    SetVector<Operation *> replaced;
    for (RoutineOpInterface op : llvm::to_vector(getOperation().getOps<RoutineOpInterface>()))
      if (!replaced.contains(op))
        for (Operation *old : generator.tryToGenerate(op)) {
          replaced.insert(old);
          old->erase();
        }
    eraseDeadOps(getOperation().front());
  }
};

} // namespace
} // namespace cg
