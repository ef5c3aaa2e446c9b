#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Analysis/Placement.h"
#include "cg/Builders/Blocks.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

#include <map>

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_FORMCAPTURES
#include "cg/Passes.h.inc"

namespace {

/// Host and device take turns: the host has the even rounds, and the device the odd ones. Each op
/// takes the earliest round of its side, which gives the fewest regions.
struct Round {
  SmallVector<Operation *> computations;
  /// The transfers and direct calls that follow this round, on values from it or an earlier one.
  SmallVector<Operation *> transfers;
};

void replaceInput(Operation *op, Value input, Value replacement) {
  op->walk([&](Operation *nested) { nested->replaceUsesOfWith(input, replacement); });
}

class CaptureFormer {
public:
  CaptureFormer(func::FuncOp function, const Placements &placements)
      : function(function), body(function.front()), placements(placements) {}

  void run() {
    copyConstantWorkToHost();
    eraseDeadOps(body);
    for (auto &[number, round] : assignRounds()) {
      if (!round.computations.empty())
        createRegion(round.computations, /*onHost=*/number % 2 == 0);
      for (Operation *transfer : round.transfers)
        moveWithViews(transfer, body, body.getTerminator()->getIterator());
    }
    Operation *terminator = body.getTerminator();
    moveWithViews(terminator, body, body.end());
    eraseDeadOps(body);
  }

private:
  /// Values computed from constants stay on the device. The host gets copies of those it needs.
  void copyConstantWorkToHost() {
    for (Operation &op : body.without_terminator())
      if (auto call = dyn_cast<ForeignCallOp>(op)) {
        for (OpOperand &input : op.getOpOperands())
          if (call.isOnHost(input))
            input.set(getHostCopy(input.get()));
      } else if (!isa<ToHostOp, ControlOpInterface>(op) &&
                 placements[isa<UpdateOp>(op) ? op.getOperand(0) : op.getResult(0)] ==
                     Placement::Host) {
        moveToHost(&op);
      }
    for (OpOperand &result : body.getTerminator()->getOpOperands())
      if (getResultPlacement(function, result.getOperandNumber()) == Placement::Host)
        result.set(getHostCopy(result.get()));
  }

  void moveToHost(Operation *op) {
    hostOps.insert(op);
    for (Value input : getTensorInputs(op))
      replaceInput(op, input, getHostCopy(input));
  }

  Value getHostCopy(Value tensor) {
    Operation *producer = tensor.getDefiningOp();
    if (placements[tensor] != Placement::Anywhere || isConstantLike(producer))
      return tensor;
    if (!hostCopies.contains(tensor)) {
      Operation *copy = OpBuilder(producer).clone(*producer);
      hostCopies.map(producer->getResults(), copy->getResults());
      moveToHost(copy);
    }
    return hostCopies.lookup(tensor);
  }

  std::map<int, Round> assignRounds() {
    std::map<int, Round> rounds;
    DenseMap<Value, int> ready, lastRead;
    // A direct call may raise an error or look at an argument, so no work moves across one.
    int firstOpen = 0;
    for (Operation &op : body.without_terminator()) {
      int round = firstOpen;
      for (Value input : getTensorInputs(&op))
        round = std::max(round, ready.lookup(input));
      if (auto update = dyn_cast<UpdateOp>(op))
        round = std::max(round, lastRead.lookup(update.getArgument()));
      if (isDirectCall(&op)) {
        round = std::max(round, rounds.empty() ? 0 : rounds.rbegin()->first);
        rounds[round].transfers.push_back(&op);
        firstOpen = ++round;
      } else if (isa<ToDeviceOp, ToHostOp>(op)) {
        round += round % 2 != isa<ToHostOp>(op) ? 1 : 0;
        rounds[round++].transfers.push_back(&op);
      } else if (!isConstantLike(&op) && !isa<ViewOp>(op)) {
        round += (round % 2 == 0) != hostOps.contains(&op) ? 1 : 0;
        rounds[round].computations.push_back(&op);
      }
      for (Value result : op.getResults())
        ready[result] = round;
      for (Value input : getTensorInputs(&op))
        lastRead[getViewBase(input)] = std::max(round, lastRead.lookup(getViewBase(input)));
    }
    return rounds;
  }

  /// Views cost nothing, so each user gets its own, and only stored tensors cross regions.
  void moveWithViews(Operation *op, Block &block, Block::iterator position) {
    op->moveBefore(&block, position);
    cloneViewsFor(op);
  }

  void cloneViewsFor(Operation *op) {
    for (Value input : SetVector<Value>(llvm::from_range, getTensorInputs(op))) {
      auto view = input.getDefiningOp<ViewOp>();
      if (!view)
        continue;
      Operation *copy = OpBuilder(op).clone(*view);
      cloneViewsFor(copy);
      replaceInput(op, input, copy->getResult(0));
    }
  }

  void createRegion(ArrayRef<Operation *> ops, bool onHost) {
    auto *block = new Block;
    for (Operation *op : ops)
      moveWithViews(op, *block, block->end());
    // An original view counts as a user only while something still uses it.
    eraseDeadViews();
    auto isOutside = [&](OpOperand &use) { return !block->findAncestorOpInBlock(*use.getOwner()); };
    SmallVector<Value> escaping;
    for (Operation *op : ops)
      for (Value result : op->getResults())
        if (llvm::any_of(result.getUses(), isOutside))
          escaping.push_back(result);

    OpBuilder builder(body.getTerminator());
    Location loc = ops.front()->getLoc();
    TypeRange types = ValueRange(escaping);
    Operation *region = onHost ? HostOp::create(builder, loc, types).getOperation()
                               : CaptureOp::create(builder, loc, types).getOperation();
    region->getRegion(0).push_back(block);
    for (auto [inner, outer] : llvm::zip_equal(escaping, region->getResults()))
      inner.replaceUsesWithIf(outer, isOutside);
    builder.setInsertionPointToEnd(block);
    YieldOp::create(builder, loc, escaping);
  }

  void eraseDeadViews() {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
      if (isa<ViewOp>(op) && op.use_empty())
        op.erase();
  }

  func::FuncOp function;
  Block &body;
  const Placements &placements;
  DenseSet<Operation *> hostOps;
  IRMapping hostCopies;
};

struct FormCaptures : impl::FormCapturesBase<FormCaptures> {
  void runOnTensors() override {
    func::FuncOp function = getOperation();
    if (!function.getOps<RegionOpInterface>().empty())
      return;
    std::optional<Placements> placements = Placements::compute(function);
    if (!placements)
      return signalPassFailure();
    CaptureFormer(function, *placements).run();
  }
};

} // namespace
} // namespace cg
