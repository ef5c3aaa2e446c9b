// Splits any linalg op into views, elementwise generics, reductions and library calls.

#include "Importers.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Element.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/Reductions.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Scalar.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
namespace {

class StructuredImporter {
public:
  StructuredImporter(OpBuilder &builder, linalg::LinalgOp op)
      : builder(builder), op(op), loc(op.getLoc()), domain(getLoopSizes(op)),
        carried(findCarried(op.getRegionOutputArgs())) {
    for (Operation &nested : *op.getBlock())
      if (!isMemoryEffectFree(&nested))
        assertions.push_back(&nested);
  }

  FailureOr<Value> importResult(unsigned result) {
    OpOperand *init = op.getDpsInitOperand(result);
    if (getNumElements(domain) == 0)
      return init->get();
    AffineMap map = op.getMatchingIndexingMap(init);
    kept.clear();
    reduced.clear();
    for (int64_t loop : llvm::seq<int64_t>(domain.size()))
      (map.isFunctionOfDim(loop) ? kept : reduced).push_back(loop);
    if (!map.isProjectedPermutation(/*allowZeroInResults=*/true) ||
        getNumElements(select(kept)) != getNumElements(init->get()))
      return scatter(result);

    Value value;
    if (getNumElements(select(reduced)) == 1)
      value = createReshape(builder, loc, compute(getYielded(result)), select(kept));
    else if (std::optional<Combiner> combiner = matchCombiner(result))
      value = reduce(result, *combiner);
    else if (std::optional<Combiner> extremum = matchArgExtremum(result))
      value = locate(result, *extremum);
    else if (!carried.contains(getYielded(result)) && !checksCarried() &&
             getNumElements(select(reduced)).min() > 0)
      value = takeLast(compute(getYielded(result)));
    else if (llvm::all_equal(ArrayRef(op.getIndexingMapsArray()).take_back(op.getNumDpsInits())))
      value = createSequential(result);
    else
      return op.emitOpError("is unsupported: its results reduce different loops, in a fixed order");

    Index index = llvm::map_to_vector(kept, [&](int64_t loop) {
      return builder.getAffineDimExpr(*map.getResultPosition(builder.getAffineDimExpr(loop)));
    });
    return createView(builder, loc, value, getShape(init->get()), index);
  }

private:
  Shape select(ArrayRef<int64_t> loops) const {
    return llvm::map_to_vector(loops, [&](int64_t loop) { return domain[loop]; });
  }
  Value getYielded(unsigned result) { return op.getBlock()->getTerminator()->getOperand(result); }
  Value getAccumulator(unsigned result) {
    return op.getMatchingBlockArgument(op.getDpsInitOperand(result));
  }

  /// An operand as a tensor with one dimension for each of `loops`.
  Value spread(OpOperand &operand, ArrayRef<int64_t> loops) {
    Shape shape = select(loops);
    if (!isa<TensorType>(operand.get().getType()))
      return createFilled(builder, loc, getTensorType(shape, operand.get().getType()),
                          operand.get());
    IndexSpace space(builder.getContext());
    Index index(domain.size(), space.getConstant(0));
    for (int64_t loop : loops)
      index[loop] = space.addVariable(domain[loop]);
    return createView(builder, loc, operand.get(), shape,
                      space.apply(op.getMatchingIndexingMap(&operand), index));
  }

  /// Clones what `scalars` need, and the assertions, in their order.
  SmallVector<Value> cloneBody(OpBuilder &nested, ValueRange scalars, IRMapping &mapping) {
    for (Operation *assertion : assertions)
      cloneScalarOp(nested, assertion, mapping);
    return llvm::map_to_vector(scalars, [&](Value v) { return cloneScalar(nested, v, mapping); });
  }

  /// The operands whose block arguments `scalar` or an assertion depends on.
  SmallVector<OpOperand *> getOperandsBehind(Value scalar) {
    SetVector<Value> needed;
    needed.insert(scalar);
    for (Operation *assertion : assertions)
      needed.insert_range(getUsedValues(assertion));
    for (size_t next = 0; next < needed.size(); ++next)
      if (Operation *producer = needed[next].getDefiningOp();
          producer && producer->getBlock() == op.getBlock())
        needed.insert_range(getUsedValues(producer));
    return llvm::filter_to_vector(op.getOpOperandsMatchingBBargs(), [&](OpOperand *operand) {
      return needed.contains(op.getMatchingBlockArgument(operand));
    });
  }

  /// With `?` sizes, torch-mlir writes a broadcast as a gather. Null unless `scalar` is such a one.
  Value viewGathered(Value scalar) {
    auto gather = scalar.getDefiningOp<tensor::ExtractOp>();
    if (!gather)
      return {};
    IndexSpace space(builder.getContext());
    Index loops = space.addVariables(domain), index;
    for (auto [coordinate, size] :
         llvm::zip_equal(gather.getIndices(), getShape(gather.getTensor()))) {
      AffineExpr expr = getAffineResult(space, coordinate.getDefiningOp(), loops,
                                        [](unsigned) { return AffineExpr(); });
      if (!expr || !space.getInterval(expr).isWithin(size))
        return {};
      index.push_back(expr);
    }
    return createView(builder, loc, gather.getTensor(), domain, index);
  }

  /// The tensor of the values that `scalar` takes over the whole domain.
  Value compute(Value scalar) {
    auto type = getTensorType(domain, scalar.getType());
    SmallVector<OpOperand *> operands = getOperandsBehind(scalar);
    auto loops = llvm::to_vector(llvm::seq<int64_t>(domain.size()));
    auto inputs = llvm::map_to_vector(operands, [&](OpOperand *o) { return spread(*o, loops); });
    if (assertions.empty() && isa<BlockArgument>(scalar))
      return inputs.front();
    if (assertions.empty() && matchPattern(scalar, m_Constant()))
      return createFilled(builder, loc, type, scalar);
    if (Value view = assertions.empty() ? viewGathered(scalar) : Value())
      return view;
    Value tensor =
        createElementwise(builder, loc, type, inputs, [&](OpBuilder &nested, ValueRange in) {
          IRMapping mapping;
          for (auto [operand, argument] : llvm::zip_equal(operands, in))
            mapping.map(op.getMatchingBlockArgument(operand), argument);
          return cloneBody(nested, scalar, mapping).front();
        });
    eraseDeadOps(tensor.getDefiningOp()->getRegion(0).front());
    return tensor;
  }

  /// What the last trip of the reduced loops gives.
  Value takeLast(Value tensor) {
    Index index = llvm::map_to_vector(
        domain, [&](Size size) { return toAffine(builder.getContext(), size - 1); });
    for (auto [dimension, loop] : llvm::enumerate(kept))
      index[loop] = builder.getAffineDimExpr(dimension);
    return createView(builder, loc, tensor, select(kept), index);
  }

  bool checksCarried() const {
    return llvm::any_of(assertions, [&](Operation *assertion) {
      return llvm::any_of(getUsedValues(assertion), [&](Value v) { return carried.contains(v); });
    });
  }

  std::optional<Combiner> matchCombiner(unsigned result) {
    return checksCarried() ? std::nullopt
                           : cg::matchCombiner(getYielded(result), getAccumulator(result), carried);
  }

  /// Builds a result whose indexing map is no permutation of the loops, as that of a fold or of a
  /// diagonal.
  FailureOr<Value> scatter(unsigned result) {
    std::optional<Combiner> combiner = matchCombiner(result);
    if (!combiner && (carried.contains(getYielded(result)) || checksCarried()))
      return op.emitOpError("is unsupported: it scatters, and not by one associative op");
    OpOperand *init = op.getDpsInitOperand(result);
    ArrayRef<Size> shape = getShape(init->get());
    Value positions = createElementwise(builder, loc, getTensorType(shape, builder.getI64Type()),
                                        {}, [&](OpBuilder &nested, ValueRange) {
                                          ImplicitLocOpBuilder b(loc, nested);
                                          return getFlatPosition(b, shape, 0).value;
                                        });
    AffineMap map = op.getMatchingIndexingMap(init);
    IndexSpace space(builder.getContext());
    space.addVariables(domain);
    Index index = space.unflatten(space.addVariable(getNumElements(shape)), shape);
    return ScatterOp::create(
               builder, loc, init->get(), compute(combiner ? combiner->term : getYielded(result)),
               createView(builder, loc, positions, domain, map.getResults()),
               getIndexMap(builder.getContext(), domain.size() + 1, index),
               ArrayRef(getNumElements(shape)),
               combiner ? arith::AtomicRMWKindAttr::get(builder.getContext(), combiner->kind)
                        : nullptr,
               /*ordered=*/!combiner)
        .getResult();
  }

  bool startsFromIdentity(unsigned result, Kind kind) {
    TypedAttr start = getSplatValue(op.getDpsInits()[result]);
    return start && start == getIdentity(kind, start.getType());
  }

  Value reduce(unsigned result, Combiner combiner) {
    Value value;
    if (combiner.kind == Kind::addf && assertions.empty())
      value = importContraction(builder, op, combiner.term, kept);
    if (!value)
      value = createReduce(builder, loc, combiner.kind, compute(combiner.term), reduced);
    if (startsFromIdentity(result, combiner.kind))
      return value;
    Value start = spread(*op.getDpsInitOperand(result), kept);
    return createElementwise(
        builder, loc, getTensorType(value), {value, start}, [&](OpBuilder &nested, ValueRange in) {
          return arith::getReductionOp(combiner.kind, nested, loc, in[0], in[1]);
        });
  }

  static bool isStrictlyBetter(Operation *comparison, Kind kind) {
    using F = arith::CmpFPredicate;
    using I = arith::CmpIPredicate;
    if (auto floats = dyn_cast_if_present<arith::CmpFOp>(comparison))
      return llvm::is_contained({std::pair(F::OGT, Kind::maximumf), {F::OLT, Kind::minimumf}},
                                std::pair(floats.getPredicate(), kind));
    auto integers = dyn_cast_if_present<arith::CmpIOp>(comparison);
    return integers && llvm::is_contained({std::pair(I::sgt, Kind::maxs),
                                           {I::slt, Kind::mins},
                                           {I::ugt, Kind::maxu},
                                           {I::ult, Kind::minu}},
                                          std::pair(integers.getPredicate(), kind));
  }

  /// Matches `position = term beats the extremum so far ? loop index : position`.
  std::optional<Combiner> matchArgExtremum(unsigned result) {
    auto choice = getYielded(result).getDefiningOp<arith::SelectOp>();
    if (op.getNumDpsInits() != 2 || reduced.size() != 1 || !choice ||
        choice.getFalseValue() != getAccumulator(result) ||
        !llvm::all_equal(ArrayRef(op.getIndexingMapsArray()).take_back(2)))
      return std::nullopt;
    auto cast = choice.getTrueValue().getDefiningOp<arith::IndexCastOp>();
    auto index = cast ? cast.getIn().getDefiningOp<linalg::IndexOp>() : nullptr;
    std::optional<Combiner> extremum = matchCombiner(1 - result);
    Operation *comparison = choice.getCondition().getDefiningOp();
    TypedAttr start = getSplatValue(op.getDpsInits()[result]);
    if (!index || static_cast<int64_t>(index.getDim()) != reduced[0] || !extremum ||
        choice.getType().getIntOrFloatBitWidth() < 32 ||
        !isStrictlyBetter(comparison, extremum->kind) ||
        comparison->getOperand(0) != extremum->term ||
        comparison->getOperand(1) != getAccumulator(1 - result) ||
        !startsFromIdentity(1 - result, extremum->kind) || !start || !matchPattern(start, m_Zero()))
      return std::nullopt;
    return extremum;
  }

  /// The first position of the extremum. As in PyTorch, a NaN is the extremum.
  Value locate(unsigned result, Combiner extremum) {
    Value terms = compute(extremum.term);
    Value best = createBroadcast(
        builder, loc, createReduce(builder, loc, extremum.kind, terms, reduced), domain, reduced);
    Type type = getYielded(result).getType();
    auto buildCandidate = [&](OpBuilder &nested, ValueRange in) -> Value {
      ImplicitLocOpBuilder b(loc, nested);
      Value isBest;
      if (isa<FloatType>(in[0].getType()))
        isBest = arith::OrIOp::create(
            b, arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, in[0], in[1]),
            arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, in[0], in[0]));
      else
        isBest = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, in[0], in[1]);
      Value position = arith::IndexCastOp::create(b, type, linalg::IndexOp::create(b, reduced[0]));
      return arith::SelectOp::create(b, isBest, position,
                                     arith::ConstantOp::create(b, getIdentity(Kind::mins, type)));
    };
    Value candidates =
        createElementwise(builder, loc, getTensorType(domain, type), {terms, best}, buildCandidate);
    Value first = createReduce(builder, loc, Kind::mins, candidates, reduced);
    Size length = domain[reduced[0]];
    if (length.min() > 0)
      return first;
    // Without terms, the position keeps its first value.
    return createElementwise(
        builder, loc, getTensorType(first), first, [&](OpBuilder &nested, ValueRange in) {
          ImplicitLocOpBuilder b(loc, nested);
          return minimum({&b, in[0], type}, getInteger(b, length).to(type)).value;
        });
  }

  /// A generic that each thread evaluates in the order of its loops.
  Value createSequential(unsigned result) {
    SmallVector<int64_t> loops = llvm::to_vector(llvm::concat<int64_t>(kept, reduced));
    SmallVector<Value> inputs, inits;
    for (OpOperand &operand : op->getOpOperands()) {
      if (op.isDpsInit(&operand))
        inits.push_back(spread(operand, kept));
      else
        inputs.push_back(spread(operand, loops));
    }
    AffineMap identity = builder.getMultiDimIdentityMap(loops.size());
    SmallVector<AffineMap> maps(inputs.size(), identity);
    maps.append(inits.size(), identity.getSliceMap(0, kept.size()));
    SmallVector<utils::IteratorType> iterators(kept.size(), utils::IteratorType::parallel);
    iterators.append(reduced.size(), utils::IteratorType::reduction);
    auto buildBody = [&](OpBuilder &nested, Location, ValueRange arguments) {
      IRMapping mapping;
      mapping.map(op.getBlock()->getArguments(), arguments);
      for (auto index : op.getBlock()->getOps<linalg::IndexOp>()) {
        int64_t loop = llvm::find(loops, index.getDim()) - loops.begin();
        mapping.map(index.getResult(), linalg::IndexOp::create(nested, loc, loop).getResult());
      }
      ValueRange yielded = op.getBlock()->getTerminator()->getOperands();
      linalg::YieldOp::create(nested, loc, cloneBody(nested, yielded, mapping));
    };
    return linalg::GenericOp::create(builder, loc, ValueRange(inits).getTypes(), inputs, inits,
                                     maps, iterators, buildBody)
        .getResult(result);
  }

  OpBuilder &builder;
  linalg::LinalgOp op;
  Location loc;
  Shape domain;
  SmallVector<int64_t> kept, reduced;
  /// The scalars that depend on an accumulator.
  DenseSet<Value> carried;
  /// Assertions, and the branches and loops that hold some.
  SmallVector<Operation *> assertions;
};

} // namespace

Shape getLoopSizes(linalg::LinalgOp op) {
  Shape sizes(op.getNumLoops());
  for (OpOperand &operand : llvm::reverse(op->getOpOperands())) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    for (unsigned dimension : llvm::reverse(llvm::seq(map.getNumResults())))
      if (auto loop = dyn_cast<AffineDimExpr>(map.getResult(dimension)))
        sizes[loop.getPosition()] = getShape(operand.get())[dimension];
  }
  return sizes;
}

Replacements importStructuredOp(OpBuilder &builder, linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics() ||
      !llvm::all_of(op.getIndexingMapsArray(), [](AffineMap map) { return isIndexMap(map); }))
    return op.emitOpError("is unsupported: it must work on tensors, through affine maps");
  SmallVector<Operation *> nested;
  op.getBlock()->walk([&](Operation *each) { nested.push_back(each); });
  for (Operation *each : nested) {
    if (!isa<scf::IfOp, scf::WhileOp, cf::AssertOp>(each) &&
        (each->getNumRegions() != 0 || !isMemoryEffectFree(each)))
      return each->emitOpError("is unsupported in the body of a linalg op");
    if (isa<linalg::IndexOp>(each) && each->getBlock() != op.getBlock())
      each->moveBefore(&op.getBlock()->front());
  }
  if (op->getNumResults() == 0)
    return op.emitOpError("is unsupported without a result");
  StructuredImporter importer(builder, op);
  SmallVector<Value> replacements(op->getNumResults());
  for (OpResult result : op->getResults()) {
    if (!isNeeded(result))
      continue;
    FailureOr<Value> value = importer.importResult(result.getResultNumber());
    if (failed(value))
      return failure();
    replacements[result.getResultNumber()] = *value;
  }
  return replacements;
}

} // namespace cg
