#include "ElementEmitter.h"
#include "ScalarOps.h"
#include "cg/Analysis/Checks.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Element.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Pieces.h"
#include "cg/Analysis/Reads.h"
#include "cg/Analysis/Reductions.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;

namespace cg {

/// Emits the body of a `linalg.generic` at one loop index, or of a `cg.serial`. Index arithmetic
/// stays an affine expression where it can, so that a gather along an outer dimension still loads
/// whole vectors.
class ElementEmitter::Body {
public:
  Body(ElementEmitter &emitter, linalg::GenericOp op, Index loops, ValueRange accumulators)
      : emitter(emitter), b(emitter.b), indices(emitter.indices), loops(std::move(loops)) {
    for (auto [input, argument] : llvm::zip_equal(op.getInputs(), op.getRegionInputArgs()))
      values[argument] = emitter.emit(input, this->loops);
    for (auto [argument, value] : llvm::zip(op.getRegionOutputArgs(), accumulators))
      values[argument] = value;
  }

  explicit Body(ElementEmitter &emitter)
      : emitter(emitter), b(emitter.b), indices(emitter.indices) {}

  /// Emits the ops of `block`, and returns the values that its terminator yields.
  SmallVector<Value> emit(Block &block) {
    for (Operation &scalar : block.without_terminator()) {
      b.setLoc(scalar.getLoc());
      if (auto assertion = dyn_cast<cf::AssertOp>(scalar))
        emitCheck(b, get(assertion.getArg()), assertion.getMsg());
      else if (auto gather = dyn_cast<tensor::ExtractOp>(scalar))
        values.try_emplace(gather, emitGather(gather));
      else if (auto load = dyn_cast<memref::LoadOp>(scalar))
        values[load] = emitter.loadResult(findResult(load.getMemRef()),
                                          getIndex(load.getIndices(), load.getMemRef()));
      else if (auto store = dyn_cast<memref::StoreOp>(scalar))
        emitStore(store);
      else if (scalar.getNumRegions() > 0)
        emitControl(scalar);
      else if (!getAffine(scalar.getResult(0)))
        get(scalar.getResult(0));
    }
    return get(block.getTerminator()->getOperands());
  }

private:
  /// Clones an `scf` branch or loop. Its operands are scalars: `emitGeneric` has split the lanes.
  void emitControl(Operation &control) {
    OperationState state(b.getLoc(), control.getName(), get(control.getOperands()),
                         llvm::map_to_vector(control.getResultTypes(), getComputeType));
    for ([[maybe_unused]] Region &region : control.getRegions())
      state.addRegion();
    Operation *copy = b.create(state);
    for (auto [original, region] : llvm::zip_equal(control.getRegions(), copy->getRegions())) {
      if (original.empty())
        continue;
      OpBuilder::InsertionGuard guard(b);
      Scope scope(emitter);
      llvm::SaveAndRestore outerValues(values);
      Block *block = b.createBlock(&region);
      for (BlockArgument argument : original.getArguments())
        values[argument] = block->addArgument(getComputeType(argument.getType()), b.getLoc());
      SmallVector<Value> yielded = emit(original.front());
      b.insert(original.front().getTerminator()->clone())->setOperands(yielded);
    }
    for (auto [result, value] : llvm::zip_equal(control.getResults(), copy->getResults()))
      values[result] = value;
  }

  SmallVector<Value> get(OperandRange scalars) {
    return llvm::map_to_vector(scalars, [&](Value scalar) { return get(scalar); });
  }

  AffineExpr getAffine(Value scalar) {
    if (auto found = affine.find(scalar); found != affine.end())
      return found->second;
    Operation *producer = scalar.getDefiningOp();
    AffineExpr expr = getAffineResult(indices, producer, loops, [&](unsigned operand) {
      return getAffine(producer->getOperand(operand));
    });
    return affine[scalar] = expr;
  }

  Value get(Value scalar) {
    if (Value value = values.lookup(scalar))
      return value;
    Value value;
    if (AffineExpr expr = getAffine(scalar)) {
      value = indices.emit(expr, 64);
    } else if (Operation *producer = scalar.getDefiningOp()) {
      SmallVector<Value> operands = get(producer->getOperands());
      if (llvm::any_of(ValueRange(operands).getTypes(), llvm::IsaPred<VectorType>))
        for (Value &operand : operands)
          operand = indices.broadcast(operand);
      value = emitScalarOp(b, producer, operands);
    }
    return values[scalar] = value;
  }

  /// Checks the coordinates that are not known to lie in `shaped`.
  Index getIndex(ValueRange coordinates, Value shaped, bool isChecked = true) {
    Index index;
    for (auto [dimension, scalar, size] : llvm::enumerate(coordinates, getShape(shaped))) {
      AffineExpr expr = getAffine(scalar);
      if (!expr || !indices.getInterval(expr).isWithin(size))
        expr =
            emitter.bindChecked(get(scalar), size, "dimension " + Twine(dimension), isChecked).expr;
      index.push_back(expr);
    }
    return index;
  }

  /// The number of the kernel's result that a buffer of a `cg.serial` stands for.
  unsigned findResult(Value buffer) {
    auto argument = cast<BlockArgument>(buffer);
    Value result = argument.getOwner()->getParentOp()->getResult(argument.getArgNumber());
    OperandRange results = emitter.kernel.getBody()->getTerminator()->getOperands();
    return llvm::find(results, result) - results.begin();
  }

  void emitStore(memref::StoreOp store) {
    Index index = getIndex(store.getIndices(), store.getMemRef());
    emitter.store(findResult(store.getMemRef()), index, get(store.getValue()));
  }

  Value emitGather(tensor::ExtractOp gather) {
    Index index =
        getIndex(gather.getIndices(), gather.getTensor(), !gather->hasAttr(uncheckedAttrName));
    Size count = getNumElements(gather.getTensor());
    if (count.min() > 0)
      return emitter.emit(gather.getTensor(), index);
    // A failed check reads element 0, which an empty tensor lacks.
    Value zero = emitConstant(b, b.getZeroAttr(gather.getType()));
    if (count == 0)
      return zero;
    zero = emitter.widenFor(index, zero);
    auto branch = scf::IfOp::create(b, zero.getType(),
                                    indices.emitIsNonNegative(indices.getConstant(count - 1)),
                                    /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(b);
    Scope scope(emitter);
    b.setInsertionPointToStart(branch.thenBlock());
    scf::YieldOp::create(b, emitter.widenFor(index, emitter.emit(gather.getTensor(), index)));
    b.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(b, zero);
    return branch.getResult(0);
  }

  ElementEmitter &emitter;
  ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  Index loops;
  DenseMap<Value, Value> values;
  DenseMap<Value, AffineExpr> affine;
};

ClampedIndex ElementEmitter::bindChecked(Value index, Size size, const Twine &dimension,
                                         bool reports) {
  // An index from an overflowing cast is poison, and LLVM may assume that poison passes the bounds
  // check. Freezing it makes the check apply to the value that is used.
  Value value = LLVM::FreezeOp::create(b, index);
  Value limit = indices.emitSize(size, value.getType());
  Value fits = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, value, limit);
  Value allFit =
      reports ? emitCheck(b, fits, "index out of range for " + dimension + " of size " + size.str())
              : Value();
  Value safe = arith::SelectOp::create(b, fits, value, createInteger(b, value.getType(), 0));
  return {indices.bind(safe, size), allFit};
}

Value ElementEmitter::emit(Value tensor, ArrayRef<AffineExpr> index) {
  std::pair key(tensor, indices.flatten(index, getShape(tensor)));
  if (!known.count(key))
    supply(tensor, index, compute(tensor, index));
  return indices.inActiveLane(known.lookup(key));
}

Value ElementEmitter::emitStored(Value tensor, ArrayRef<AffineExpr> index) {
  if (auto argument = dyn_cast<BlockArgument>(tensor))
    return emitArgument(argument, index);
  if (auto view = tensor.getDefiningOp<ViewOp>())
    return emitStored(view.getSource(), indices.apply(view.getMap(), index));
  SmallVector<Piece> pieces = getPieces(tensor.getDefiningOp());
  return pieces.empty() ? toStorage(b, emit(tensor, index), getElementTypeOrSelf(tensor))
                        : emitPieces(pieces, index, /*asStored=*/true);
}

void ElementEmitter::supply(Value tensor, ArrayRef<AffineExpr> index, Value element) {
  // A result of the kernel is rounded to its storage type, so that its users in this kernel see the
  // same value as the kernels that load it.
  Operation *op = tensor.getDefiningOp();
  if (llvm::any_of(tensor.getUsers(), llvm::IsaPred<YieldOp>) ||
      (op && op->hasAttr(roundedAttrName)))
    element = roundAsStored(b, element, getElementTypeOrSelf(tensor));
  known.insert({tensor, indices.flatten(index, getShape(tensor))}, element);
}

Value ElementEmitter::compute(Value tensor, ArrayRef<AffineExpr> index) {
  if (auto argument = dyn_cast<BlockArgument>(tensor))
    return fromStorage(b, emitArgument(argument, index), getElementTypeOrSelf(argument));
  if (TypedAttr splat = getSplatValue(tensor))
    return emitConstant(b, splat);
  Operation *op = tensor.getDefiningOp();
  if (isa<tensor::EmptyOp>(op))
    return emitConstant(b, b.getZeroAttr(getElementTypeOrSelf(tensor)));
  if (auto view = dyn_cast<ViewOp>(op))
    return emit(view.getSource(), indices.apply(view.getMap(), index));
  if (isa<RelayoutOp, ParameterOp>(op))
    return emit(op->getOperand(0), index);
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return emitSerialReduction(reduce, index);
  if (isa<linalg::GenericOp>(op))
    return emitGeneric(cast<OpResult>(tensor), index);
  if (auto scores = dyn_cast<ScoresOp>(op))
    return emitSerialDot(scores.getRows(), Index(index.take_front(3)), scores.getColumns(),
                         {index[0], index[1], index[3]});
  if (auto contract = dyn_cast<ContractOp>(op))
    return emitSerialDot(contract.getLhs(), Index(index), contract.getRhs(), Index(index));
  if (isa<CooperativeOpInterface>(op) && fetch)
    return fetch(cast<OpResult>(tensor), index);
  if (isa<CooperativeOpInterface>(op)) {
    unsupplied = op;
    return emitConstant(b, b.getZeroAttr(getElementTypeOrSelf(tensor)));
  }
  return emitPieces(getPieces(op), index, /*asStored=*/false);
}

Value ElementEmitter::emitArgument(BlockArgument argument, ArrayRef<AffineExpr> index) {
  Value stored = parameters[argument.getArgNumber()];
  if (!isa<MemRefType>(stored.getType()))
    return stored;
  AffineExpr address = indices.linearize(index, getStrides(argument));
  if (!known.count({stored, address}))
    known.insert({stored, address},
                 load(stored, kernel.getAlignments()[argument.getArgNumber()], address));
  return indices.inActiveLane(known.lookup({stored, address}));
}

void ElementEmitter::preload(Value tensor, ArrayRef<AffineExpr> index) {
  for (const Read &read : collectReads(indices, tensor, index, [](Value) { return false; }))
    if (read.isRegular)
      emitArgument(cast<BlockArgument>(read.tensor), read.index);
}

Value ElementEmitter::widenFor(ArrayRef<AffineExpr> index, Value value) {
  return llvm::any_of(index, [&](AffineExpr expr) { return indices.varies(expr); })
             ? indices.broadcast(value)
             : value;
}

Value ElementEmitter::emitGeneric(OpResult result, ArrayRef<AffineExpr> index) {
  auto op = cast<linalg::GenericOp>(result.getOwner());
  // Vector lanes may take different branches, so a body with control flow is emitted lane by lane.
  if (llvm::any_of(*op.getBody(), [](Operation &scalar) { return scalar.getNumRegions() > 0; }) &&
      llvm::any_of(index, [&](AffineExpr expr) { return indices.varies(expr); }))
    return emitByLane([&] { return emitGeneric(result, index); });
  if (op.getNumReductionLoops() == 0)
    return Body(*this, op, Index(index), {}).emit(*op.getBody()).front();
  ArrayRef<Size> reduced = getLoopShape(op).drop_front(index.size());
  auto inits = llvm::map_to_vector(op.getOutputs(),
                                   [&](Value init) { return widenFor(index, emit(init, index)); });
  auto emitIteration = [&](AffineExpr step, ValueRange accumulators) {
    Scope scope(*this);
    Index loops(index);
    llvm::append_range(loops, indices.unflatten(step, reduced));
    return llvm::map_to_vector(Body(*this, op, loops, accumulators).emit(*op.getBody()),
                               [&](Value value) { return widenFor(index, value); });
  };
  return indices.emitLoop(getNumElements(reduced), inits, emitIteration)[result.getResultNumber()];
}

Value ElementEmitter::emitSerialReduction(ReduceOp op, ArrayRef<AffineExpr> index) {
  Shape reduced = op.getReducedShape();
  Value identity = emitConstant(b, getIdentity(op.getKind(), op.getType().getElementType()));
  auto emitIteration = [&](AffineExpr step, ValueRange total) -> SmallVector<Value> {
    Scope scope(*this);
    Value term = emit(op.getSource(), op.getSourceIndex(index, indices.unflatten(step, reduced)));
    return {arith::getReductionOp(op.getKind(), b, op.getLoc(), total[0], widenFor(index, term))};
  };
  return indices.emitLoop(getNumElements(reduced), widenFor(index, identity), emitIteration)
      .front();
}

Value ElementEmitter::emitProduct(Value lhs, ArrayRef<AffineExpr> inLhs, Value rhs,
                                  ArrayRef<AffineExpr> inRhs) {
  Value left = emit(lhs, inLhs), right = emit(rhs, inRhs);
  if (left.getType() != right.getType()) {
    left = indices.broadcast(left);
    right = indices.broadcast(right);
  }
  return arith::MulFOp::create(b, left, right, arith::FastMathFlags::contract);
}

Value ElementEmitter::emitSerialDot(Value lhs, Index inLhs, Value rhs, Index inRhs) {
  Index both = llvm::to_vector_of<AffineExpr>(llvm::concat<AffineExpr>(inLhs, inRhs));
  auto emitIteration = [&](AffineExpr step, ValueRange total) -> SmallVector<Value> {
    Scope scope(*this);
    inLhs.push_back(step);
    inRhs.push_back(step);
    return {
        arith::AddFOp::create(b, total[0], widenFor(both, emitProduct(lhs, inLhs, rhs, inRhs)))};
  };
  Value zero = widenFor(both, emitConstant(b, b.getF32FloatAttr(0)));
  return indices.emitLoop(getShape(lhs).back(), zero, emitIteration).front();
}

Value ElementEmitter::emitByLane(function_ref<Value()> emitLane) {
  SmallVector<Value> lanes;
  indices.forEachLane([&] {
    Scope scope(*this);
    lanes.push_back(emitLane());
  });
  return indices.joinLanes(lanes);
}

Value ElementEmitter::emitPieces(ArrayRef<Piece> pieces, ArrayRef<AffineExpr> index,
                                 bool asStored) {
  const Piece &piece = pieces.front();
  if (pieces.size() == 1) {
    Index local = piece.getIndex(indices, index);
    return asStored ? emitStored(piece.tensor, local) : emit(piece.tensor, local);
  }

  std::optional<SmallVector<AffineExpr>> covered = piece.getMargins(indices, index);
  if (!covered)
    return emitPieces(pieces.drop_front(), index, asStored);
  SmallVector<AffineExpr> &margins = *covered;
  if (margins.empty())
    return emitPieces(pieces.take_front(), index, asStored);
  // Floor division by the vector width keeps a margin's sign. It also removes the lane variable if
  // no vector straddles the piece's edge, and then one branch serves the whole vector.
  for (AffineExpr &margin : margins)
    if (indices.varies(margin))
      margin = indices.simplify(margin.floorDiv(indices.getWidth()));
  if (llvm::any_of(margins, [&](AffineExpr margin) { return indices.varies(margin); }))
    return emitByLane([&] { return emitPieces(pieces, index, asStored); });

  Value isCovered = createInteger(b, b.getI1Type(), -1);
  for (AffineExpr margin : margins)
    isCovered = b.createOrFold<arith::AndIOp>(indices.emitIsNonNegative(margin), isCovered);
  Type element = getElementTypeOrSelf(piece.tensor);
  Type type = asStored ? getStorageType(element) : getComputeType(element);
  type = widenFor(index, createConstant(b, type, b.getZeroAttr(type))).getType();
  auto branch = scf::IfOp::create(b, type, isCovered, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  for (auto [block, chosen] : {std::pair(branch.thenBlock(), pieces.take_front()),
                               {branch.elseBlock(), pieces.drop_front()}}) {
    Scope scope(*this);
    b.setInsertionPointToStart(block);
    scf::YieldOp::create(b, widenFor(index, emitPieces(chosen, index, asStored)));
  }
  return branch.getResult(0);
}

llvm::Align ElementEmitter::getAlignmentAt(Value buffer, int64_t alignment, AffineExpr address) {
  int64_t bytes = getElementBytes(getElementTypeOrSelf(buffer));
  return llvm::Align(std::gcd(alignment, indices.getKnownDivisor(address) * bytes));
}

/// MLIR's default aligns an i64 to four bytes, which would split each access in two.
static llvm::MaybeAlign getScalarAlignment(Value buffer, int64_t alignment) {
  return getElementTypeOrSelf(buffer).isInteger(64) ? llvm::MaybeAlign(std::gcd(alignment, 8))
                                                    : std::nullopt;
}

Value ElementEmitter::load(Value buffer, int64_t alignment, AffineExpr address) {
  if (!indices.varies(address))
    return memref::LoadOp::create(b, buffer, indices.emitOffset(address), /*nontemporal=*/false,
                                  getScalarAlignment(buffer, alignment));
  AffineExpr base = indices.getConsecutiveBase(address);
  if (!base)
    return emitByLane([&] { return load(buffer, alignment, address); });
  return vector::LoadOp::create(
      b, VectorType::get(indices.getWidth(), getElementTypeOrSelf(buffer)), buffer,
      indices.emitOffset(base), isStreamed(buffer), getAlignmentAt(buffer, alignment, base));
}

bool ElementEmitter::isStreamed(Value buffer) const {
  constexpr int64_t fewestBytes = 1 << 19;
  auto type = cast<MemRefType>(buffer.getType());
  return streamsLargeArguments && type.hasStaticShape() && getSpanBytes(type).max() >= fewestBytes;
}

void ElementEmitter::store(Value buffer, int64_t alignment, AffineExpr address, Value stored) {
  if (!indices.varies(address))
    memref::StoreOp::create(b, indices.inActiveLane(stored), buffer, indices.emitOffset(address),
                            /*nontemporal=*/false, getScalarAlignment(buffer, alignment));
  else if (AffineExpr base = indices.getConsecutiveBase(address))
    vector::StoreOp::create(b, indices.broadcast(stored), buffer, indices.emitOffset(base),
                            /*nontemporal=*/false, getAlignmentAt(buffer, alignment, base));
  else
    indices.forEachLane([&] { store(buffer, alignment, address, stored); });
}

void ElementEmitter::emitBody(SerialOp op) { Body(*this).emit(*op.getBody()); }

Value ElementEmitter::loadResult(unsigned result, ArrayRef<AffineExpr> index) {
  unsigned number = kernel.getResultBuffer(result);
  MemRefType type = kernel.getBufferType(number);
  Value stored = load(parameters[number], kernel.getAlignments()[number],
                      indices.linearize(index, getStrides(type)));
  return fromStorage(b, stored, type.getElementType());
}

void ElementEmitter::store(unsigned result, ArrayRef<AffineExpr> index, Value element) {
  unsigned number = kernel.getResultBuffer(result);
  MemRefType type = kernel.getBufferType(number);
  store(parameters[number], kernel.getAlignments()[number],
        indices.linearize(index, getStrides(type)), toStorage(b, element, type.getElementType()));
}

} // namespace cg
