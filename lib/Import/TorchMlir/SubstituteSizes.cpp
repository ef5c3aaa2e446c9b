#include "Symbols.h"
#include "cg/Builders/Tensors.h"
#include "cg/Passes.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_SUBSTITUTESIZES
#include "cg/Passes.h.inc"

namespace {

using Values = DenseMap<Size, Size>;

Size substitute(Size size, const Values &values) {
  return size.replaceSymbols([&](Size symbol) { return values.lookup_or(symbol, symbol); });
}

/// Finds each symbol in a dimension of the form `factor * symbol + offset`.
FailureOr<Values> solve(func::FuncOp function, ArrayRef<std::string> texts) {
  FailureOr<SmallVector<Shape>> shapes = parseShapes(function, texts);
  if (failed(shapes))
    return failure();
  Values values;
  auto forEachDimension = [&](auto visit) {
    for (auto [argument, shape] : llvm::zip_equal(function.getArguments(), *shapes))
      for (auto [dimension, given] : llvm::enumerate(shape))
        if (isSizedTensor(argument.getType()) || isBufferType(argument.getType()))
          visit(argument, dimension, getShape(argument)[dimension], given);
  };
  forEachDimension([&](BlockArgument, size_t, Size size, Size given) {
    for (Size symbol : findSymbols(size))
      if (std::optional<SizeDivision> parts = matchLinear(size, symbol))
        values.try_emplace(symbol, (given - parts->remainder) / parts->quotient);
  });
  for (Size symbol : getSymbols(function))
    if (!values.contains(symbol))
      return function.emitError("no shape of an input tells the symbol \"")
             << symbol.getName() << "\"; give the values of all symbols, as in sizes=37,4";
  LogicalResult result = success();
  forEachDimension([&](BlockArgument argument, size_t dimension, Size size, Size given) {
    if (succeeded(result) && substitute(size, values) != given)
      result = emitError(argument.getLoc(), "dimension ")
               << dimension << " of input " << argument.getArgNumber() << " is " << given
               << ", and the model needs " << size << ", which is " << substitute(size, values);
  });
  if (failed(result))
    return failure();
  return values;
}

FailureOr<Values> pair(func::FuncOp function, ArrayRef<int64_t> sizes) {
  ArrayRef<Size> symbols = getSymbols(function);
  if (sizes.size() != symbols.size())
    return function.emitError("the function has the symbols ")
           << toString(symbols) << ", and got " << sizes.size() << " size(s)";
  Values values;
  for (auto [symbol, size] : llvm::zip_equal(symbols, sizes))
    values[symbol] = size;
  return values;
}

LogicalResult check(func::FuncOp function, const Values &values) {
  for (Size symbol : getSymbols(function))
    if (int64_t value = values.at(symbol).hint(); value < symbol.min() || value > symbol.max())
      return function.emitError("\"")
             << symbol.getName() << "\" is " << value << ", and must be from " << symbol.min()
             << " to " << symbol.max();
  for (Guard guard : getGuards(function))
    if (substitute(guard.holds, values).hint() < 0)
      return function.emitError("these sizes break a rule of the model: ") << guard.rule;
  return success();
}

/// The map of an empty view or scatter may now divide by zero, and an index may have no valid
/// value.
void removeEmptyOps(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  function.walk([&](Operation *op) {
    rewriter.setInsertionPoint(op);
    if (auto view = dyn_cast<ViewOp>(op); view && getNumElements(view) == 0)
      rewriter.replaceOp(op, createZeros(rewriter, op->getLoc(), view.getType()));
    else if (auto scatter = dyn_cast<ScatterOp>(op);
             scatter && getNumElements(scatter.getValues()) == 0)
      rewriter.replaceOp(op, scatter.getTarget());
  });
}

/// The ranges may make a size constant, as they do `min(n, 4)` if `n` is at least 4. Its `?` then
/// goes.
LogicalResult fixConstants(func::FuncOp function) {
  ArrayRef<Size> symbols = getSymbols(function);
  SmallVector<Guard> guards = getGuards(function);
  LogicalResult result = replaceSizes(function, std::identity());
  setSymbols(function, symbols);
  setGuards(function, guards);
  return result;
}

struct SubstituteSizes : impl::SubstituteSizesBase<SubstituteSizes> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<func::FuncOp> functions(getOperation().getOps<func::FuncOp>());
    auto *entry = llvm::find_if(
        functions, [](func::FuncOp each) { return each.isPublic() && !getSymbols(each).empty(); });
    if (entry == functions.end() && !sizes.empty()) {
      getOperation().emitError("the option `sizes` needs a function with cg.symbols");
      return signalPassFailure();
    }
    if (entry == functions.end())
      return markAllAnalysesPreserved();
    if (sizes.empty() && shapes.empty()) {
      if (!llvm::all_of(functions, [](func::FuncOp each) { return succeeded(fixConstants(each)); }))
        signalPassFailure();
      return;
    }
    FailureOr<Values> values = sizes.empty() ? solve(*entry, *shapes) : pair(*entry, *sizes);
    if (failed(values) || failed(check(*entry, *values)))
      return signalPassFailure();
    // The bodies of branches and loops use the symbols of the entry.
    for (func::FuncOp function : functions) {
      if (failed(replaceSizes(function, [&](Size size) { return substitute(size, *values); })))
        return signalPassFailure();
      removeEmptyOps(function);
    }
  }
};

} // namespace
} // namespace cg
