#include "Fusion.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Blocks.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_FUSE
#include "cg/Passes.h.inc"

namespace {

/// The body of one kernel, cloned from its roots and from all that they recompute.
class Outline {
public:
  Outline(Block &block, const SetVector<Value> &roots, ArrayRef<Value> members)
      : members(members), block(block), roots(roots), builder(members.front().getContext()) {
    builder.setInsertionPointToEnd(body.get());
    for (Value member : members)
      clone(member);
  }

  FusionOp create(ArrayRef<Value> results) {
    Operation *last = members.back().getDefiningOp();
    YieldOp::create(builder, last->getLoc(),
                    llvm::map_to_vector(results, [&](Value v) { return mapping.lookup(v); }));
    builder.setInsertionPoint(last);
    SmallVector<Location> locations{last->getLoc()};
    for (Operation &op : *body)
      if (!isConstantLike(&op))
        locations.push_back(op.getLoc());
    auto fusion = FusionOp::create(builder, builder.getFusedLoc(locations),
                                   ValueRange(results).getTypes(), inputs,
                                   /*tied=*/nullptr);
    fusion.getRegion().push_back(body.release());
    return fusion;
  }

  ArrayRef<Value> members;
  SmallVector<Value> inputs;

private:
  bool isComputedHere(Value value) const {
    Operation *op = value.getDefiningOp();
    if (isConstantLike(op))
      return !isa<arith::ConstantOp>(op) || !isa<TensorType>(value.getType()) ||
             getSplatValue(value);
    if (roots.contains(value))
      return llvm::is_contained(members, value);
    return op && op->getBlock() == &block && isFusible(op);
  }

  void clone(Value value) {
    if (mapping.contains(value))
      return;
    if (!isComputedHere(value)) {
      inputs.push_back(value);
      mapping.map(value, body->addArgument(value.getType(), value.getLoc()));
      return;
    }
    Operation *op = value.getDefiningOp();
    for (Value operand : getUsedValues(op))
      clone(operand);
    builder.clone(*op, mapping);
  }

  Block &block;
  const SetVector<Value> &roots;
  std::unique_ptr<Block> body = std::make_unique<Block>();
  OpBuilder builder;
  IRMapping mapping;
};

void fuse(Block &block, RefusalHandler refuse) {
  llvm::MapVector<Value, StringRef> rootReasons, reasons;
  SetVector<Value> roots =
      chooseRoots(block, [&](Value root, StringRef reason) { rootReasons[root] = reason; });
  SmallVector<SmallVector<Value>> groups =
      groupRoots(block, roots, [&](Value root, StringRef reason) { reasons[root] = reason; });

  std::vector<Outline> outlines;
  outlines.reserve(groups.size());
  DenseSet<Value> stored;
  for (ArrayRef<Value> members : groups)
    stored.insert_range(outlines.emplace_back(block, roots, members).inputs);
  // A root is reported as not fused only if it is stored. One whose users all joined its kernel is
  // not.
  for (auto [root, reason] : rootReasons)
    if (stored.contains(root))
      reasons.try_emplace(root, reason);
  for (auto [root, reason] : reasons)
    refuse(root, reason);
  for (Operation &op : block)
    if (!isFusible(&op))
      stored.insert_range(llvm::map_range(op.getOperands(), getViewBase));

  SmallVector<std::pair<Value, Value>> replacements;
  for (Outline &outline : outlines) {
    // A root without users is still a result, so that its checks run.
    auto results = llvm::filter_to_vector(outline.members, [&](Value member) {
      return stored.contains(member) || member.use_empty();
    });
    // Another kernel may have recomputed this one's root, along with a result of the same op.
    if (results.empty())
      continue;
    FusionOp fusion = outline.create(results);
    for (auto [root, result] : llvm::zip_equal(results, fusion.getResults()))
      replacements.emplace_back(root, result);
  }
  for (auto [root, result] : replacements)
    root.replaceAllUsesWith(result);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isFusible(&op) && op.use_empty())
      op.erase();

  sortByDependencies(block);
}

struct Fuse : impl::FuseBase<Fuse> {
  using Base::Base;

  void runOnTensors() override {
    for (auto region : getOperation().getOps<RegionOpInterface>())
      fuse(region.getBlock(), [&](Value tensor, StringRef reason) {
        if (remarks)
          emitRemark(tensor.getLoc(), "not fused: ") << reason;
      });
    eraseDeadOps(getOperation().front());
  }
};

} // namespace
} // namespace cg
