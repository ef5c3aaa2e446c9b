#include "cg/Dialect/CG/CGOps.h"
#include "cg/Passes.h"
#include "cg/Support/Limits.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_SELECTENTRY
#include "cg/Passes.h.inc"

namespace {

/// Inlines callees first, so that each function is flattened once and its size is known.
class Inliner {
public:
  explicit Inliner(ModuleOp module) : symbols(module) {}

  LogicalResult flatten(func::FuncOp function) {
    if (sizes.contains(function))
      return success();
    if (open.size() >= limits::nesting || !open.insert(function))
      return function.emitError("the function calls itself, or calls nest deeper than ")
             << limits::nesting;
    int64_t size = 0;
    SmallVector<func::CallOp> calls;
    WalkResult walk = function.walk([&](Operation *op) -> WalkResult {
      ++size;
      if (auto control = dyn_cast<ControlOpInterface>(op))
        for (StringRef name : control.getBodies().getAsValueRange<FlatSymbolRefAttr>())
          if (failed(flatten(symbols.lookup<func::FuncOp>(name))))
            return failure();
      auto call = dyn_cast<func::CallOp>(op);
      if (!call)
        return success();
      auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
      if (!callee || !callee.getBody().hasOneBlock())
        return call.emitOpError("calls a function that has no body, or several blocks");
      if (failed(flatten(callee)))
        return failure();
      size += sizes.at(callee);
      calls.push_back(call);
      return success();
    });
    if (walk.wasInterrupted())
      return failure();
    if (size > limits::ops)
      return function.emitError("the function is too large: it has over ")
             << limits::ops << " ops, with those that it calls";
    for (func::CallOp call : calls)
      replace(call);
    sizes[open.pop_back_val()] = size;
    return success();
  }

private:
  void replace(func::CallOp call) {
    Block &body = symbols.lookup<func::FuncOp>(call.getCallee()).front();
    OpBuilder builder(call);
    IRMapping mapping;
    mapping.map(body.getArguments(), call.getOperands());
    for (Operation &op : llvm::drop_end(body))
      builder.clone(op, mapping);
    for (auto [result, returned] : llvm::zip(call.getResults(), body.back().getOperands()))
      result.replaceAllUsesWith(mapping.lookup(returned));
    call.erase();
  }

  SymbolTable symbols;
  SetVector<Operation *> open;
  DenseMap<Operation *, int64_t> sizes;
};

/// Null if there is no one candidate.
func::FuncOp findDefaultEntry(ModuleOp module) {
  DenseSet<StringRef> called;
  module.walk([&](func::CallOp call) { called.insert(call.getCallee()); });
  SmallVector<func::FuncOp> candidates;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isPublic() && (function.getName() == "main" || function.getName() == "forward"))
      return function;
    if (function.isPublic() && !called.contains(function.getName()))
      candidates.push_back(function);
  }
  return candidates.size() == 1 ? candidates.front() : nullptr;
}

void eraseAllBut(func::FuncOp entry, ModuleOp module) {
  SymbolTable symbols(module);
  SetVector<Operation *> kept;
  kept.insert(entry);
  for (size_t next = 0; next < kept.size(); ++next)
    kept[next]->walk([&](ControlOpInterface op) {
      for (StringRef name : op.getBodies().getAsValueRange<FlatSymbolRefAttr>())
        kept.insert(symbols.lookup(name));
    });
  for (auto function : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (!kept.contains(function))
      function.erase();
  entry.setPublic();
}

struct SelectEntry : impl::SelectEntryBase<SelectEntry> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    func::FuncOp chosen =
        entry.empty() ? findDefaultEntry(module) : module.lookupSymbol<func::FuncOp>(entry);
    if (!entry.empty() && (!chosen || chosen.isExternal())) {
      emitError(module.getLoc(), "there is no function '") << entry << "' with a body";
      return signalPassFailure();
    }
    if (auto functions = module.getOps<func::FuncOp>(); required && !chosen && !functions.empty()) {
      InFlightDiagnostic error =
          emitError(module.getLoc(), "name the function to compile with the option `entry`:");
      for (func::FuncOp function : functions)
        error << " " << function.getName();
      return signalPassFailure();
    }
    Inliner inliner(module);
    for (auto function : module.getOps<func::FuncOp>())
      if ((!chosen || function == chosen) && failed(inliner.flatten(function)))
        return signalPassFailure();
    if (chosen)
      eraseAllBut(chosen, module);
  }
};

} // namespace
} // namespace cg
