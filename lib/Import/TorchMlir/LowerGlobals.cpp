#include "cg/Dialect/CG/CGOps.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_LOWERGLOBALS
#include "cg/Passes.h.inc"

namespace {

/// Replaces the loads and stores of one global by the value that it has at each place.
class Threader {
public:
  explicit Threader(ml_program::GlobalOp global) : name(SymbolRefAttr::get(global)) {}

  template <typename... Ops>
  bool holds(Operation *root) const {
    return root->walk([&](Operation *op) { return WalkResult(success(!is<Ops...>(op))); })
        .wasInterrupted();
  }

  /// Gives the value at the end of the block, or null after an error.
  Value thread(Block &block, Value current) {
    for (Operation &op : llvm::make_early_inc_range(block)) {
      if (is<ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp>(&op)) {
        op.getResult(0).replaceAllUsesWith(current);
        op.erase();
      } else if (is<ml_program::GlobalStoreOp>(&op)) {
        current = op.getOperand(0);
        op.erase();
      } else if (op.getNumRegions() > 0 && holds<ml_program::GlobalStoreOp>(&op)) {
        current = carry(&op, current);
        if (!current)
          return {};
      } else {
        for (Region &region : op.getRegions())
          for (Block &nested : region)
            thread(nested, current);
      }
    }
    return current;
  }

private:
  template <typename... Ops>
  bool is(Operation *op) const {
    return isa<Ops...>(op) && op->getAttr("global") == name;
  }

  /// Gives a branch or a loop one more result.
  Value carry(Operation *op, Value current) {
    if (!isa<scf::IfOp, scf::ForOp, scf::WhileOp>(op)) {
      op->emitOpError("is unsupported with a store to a global in its body");
      return {};
    }
    OpBuilder builder(op);
    bool isLoop = !isa<scf::IfOp>(op);
    OperationState state(op->getLoc(), op->getName(), op->getOperands(), op->getResultTypes(),
                         op->getAttrDictionary().getValue());
    state.addTypes(current.getType());
    if (isLoop)
      state.addOperands(current);
    for (Region &region : op->getRegions()) {
      if (region.empty())
        scf::IfOp::ensureTerminator(region, builder, op->getLoc());
      Value last = thread(region.front(),
                          isLoop ? region.addArgument(current.getType(), op->getLoc()) : current);
      if (!last)
        return {};
      Operation *terminator = region.front().getTerminator();
      terminator->insertOperands(terminator->getNumOperands(), last);
      state.addRegion()->takeBody(region);
    }
    ResultRange results = builder.create(state)->getResults();
    op->replaceAllUsesWith(results.drop_back());
    op->erase();
    return results.back();
  }

  Attribute name;
};

LogicalResult lower(ml_program::GlobalOp global, func::FuncOp function) {
  Threader threader(global);
  bool isState = threader.holds<ml_program::GlobalStoreOp>(function);
  if (!isState &&
      !threader.holds<ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp>(function))
    return success();
  auto start = dyn_cast_if_present<TypedAttr>(global.getValueAttr());
  if (!start || start.getType() != global.getType() || !function.getBody().hasOneBlock() ||
      (isState ? !isa<ElementsAttr>(start)
               : !arith::ConstantOp::isBuildableWith(start, start.getType())))
    return global.emitOpError(
        "needs a first value of its own type, and to be a tensor if it changes");
  auto builder = OpBuilder::atBlockBegin(&function.front());
  unsigned number = function.getNumArguments();
  if (isState && failed(function.insertArgument(number, start.getType(),
                                                builder.getDictionaryAttr({{stateAttrName, start}}),
                                                global.getLoc())))
    return failure();
  Value first = isState ? Value(function.getArgument(number))
                        : arith::ConstantOp::create(builder, global.getLoc(), start);
  Value last = threader.thread(function.front(), first);
  builder.setInsertionPoint(&function.front().back());
  if (last && last != first)
    UpdateOp::create(builder, global.getLoc(), first, last);
  return success(last != nullptr);
}

struct LowerGlobals : impl::LowerGlobalsBase<LowerGlobals> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SmallVector<ml_program::GlobalOp> globals(module.getOps<ml_program::GlobalOp>());
    if (globals.empty())
      return markAllAnalysesPreserved();
    for (ml_program::GlobalOp global : globals) {
      for (auto function : module.getOps<func::FuncOp>())
        if (failed(lower(global, function)))
          return signalPassFailure();
      global.erase();
    }
  }
};

} // namespace
} // namespace cg
