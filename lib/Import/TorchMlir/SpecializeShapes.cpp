#include "Importers.h"
#include "ShapeInference.h"
#include "Symbols.h"
#include "cg/Dialect/Torch/TorchDialect.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_SPECIALIZESHAPES
#include "cg/Passes.h.inc"

namespace {

bool isScalar(Type type) { return type.isIntOrIndexOrFloat() || isa<ComplexType>(type); }

void wrapScalars(func::FuncOp function) {
  auto builder = OpBuilder::atBlockBegin(&function.front());
  for (BlockArgument argument : function.getArguments()) {
    if (!isScalar(argument.getType()))
      continue;
    argument.setType(getTensorType({}, argument.getType()));
    auto scalar = tensor::ExtractOp::create(builder, argument.getLoc(), argument, ValueRange());
    argument.replaceAllUsesExcept(scalar, scalar);
  }
  builder.setInsertionPoint(function.front().getTerminator());
  for (OpOperand &result : function.front().getTerminator()->getOpOperands())
    if (Value value = result.get(); isScalar(value.getType()))
      result.set(tensor::FromElementsOp::create(builder, value.getLoc(),
                                                getTensorType({}, value.getType()), value));
}

/// The shapes of the arguments, with a symbol for each `?` that has no expression.
FailureOr<SmallVector<Shape>> getSymbolicShapes(func::FuncOp function) {
  SmallVector<Shape> shapes;
  for (BlockArgument argument : function.getArguments()) {
    Shape &shape = shapes.emplace_back();
    if (isa<UnrankedTensorType>(argument.getType()))
      return emitError(argument.getLoc(), "input ")
             << argument.getArgNumber() << " has no rank" << torch::shapesAdvice;
    if (!isa<TensorType>(argument.getType()))
      continue;
    for (auto [dimension, size] : llvm::enumerate(getShape(argument)))
      shape.push_back(size.isConstant() && ShapedType::isDynamic(size.hint())
                          ? getDimensionSymbol(argument, dimension)
                          : size);
    if (!isTractable(shape))
      return emitError(argument.getLoc(), "input ")
             << argument.getArgNumber() << " has too many `?` sizes" << torch::shapesAdvice;
  }
  return shapes;
}

LogicalResult infer(func::FuncOp function, ArrayRef<Shape> shapes, SizeSolver &solver,
                    bool isTrial) {
  for (auto [argument, shape] : llvm::zip_equal(function.getArguments(), shapes))
    if (isa<TensorType>(argument.getType()))
      argument.setType(getTensorType(solver.resolve(shape), argument));
  return ShapeInference(solver, isTrial).infer(function.front());
}

/// Walks copies of the function until the solver learns no more, and then settles its symbols.
LogicalResult solve(func::FuncOp function, ArrayRef<Shape> shapes, SizeSolver &solver) {
  // A later walk can use at the start what an earlier one learned at the end.
  constexpr int maxTrials = 4;
  for (int trial = 0; trial < maxTrials; ++trial) {
    size_t before = solver.countReplacements();
    solver.forgetGuards();
    OwningOpRef<func::FuncOp> copy = function.clone();
    if (failed(infer(*copy, shapes, solver, /*isTrial=*/true)))
      return failure();
    if (solver.countReplacements() == before)
      break;
  }
  // Kernels are tuned for the hints, so an argument with many `?` must not be huge there.
  constexpr size_t hintBits = 6, argumentBits = 18;
  size_t most = 1;
  for (const Shape &shape : shapes)
    most =
        std::max<size_t>(most, llvm::count_if(shape, [](Size size) { return !size.isConstant(); }));
  if (failed(solver.settle(int64_t(1) << std::min(hintBits, argumentBits / most)))) {
    InFlightDiagnostic error = function.emitError("cg found no sizes that meet the model's rules")
                               << torch::shapesAdvice;
    for (Guard guard : solver.getGuards())
      error.attachNote(UnknownLoc::get(function.getContext())) << guard.rule;
    return error;
  }
  return success();
}

LogicalResult specialize(func::FuncOp function, ArrayRef<std::string> texts) {
  if (!getSymbols(function).empty())
    return function.emitError("a function with cg.symbols needs #cg.sizes for every `?`");
  bool isGiven = !texts.empty() && llvm::any_of(function.getArgumentTypes(), [](Type type) {
    return isa<TensorType>(type) && !cast<TensorType>(type).hasStaticShape();
  });
  FailureOr<SmallVector<Shape>> shapes =
      isGiven ? parseShapes(function, texts) : getSymbolicShapes(function);
  if (failed(shapes))
    return failure();
  SetVector<Size> symbols;
  for (const Shape &shape : *shapes)
    for (Size size : shape)
      symbols.insert_range(findSymbols(size));
  decomposeSoftmaxes(function);
  SizeSolver solver(symbols.getArrayRef());
  if ((!symbols.empty() && failed(solve(function, *shapes, solver))) ||
      failed(infer(function, *shapes, solver, /*isTrial=*/false)))
    return failure();
  setSymbols(function, solver.getSymbols());
  setGuards(function, solver.getGuards());
  return success();
}

struct SpecializeShapes : impl::SpecializeShapesBase<SpecializeShapes> {
  using Base::Base;

  void runOnTensors() override {
    func::FuncOp function = getOperation();
    if (!function.getBody().hasOneBlock() || !isa<func::ReturnOp>(function.front().back()))
      return;
    bool isUnknown = llvm::any_of(function.getArgumentTypes(), hasUnknownSizes);
    function.walk(
        [&](Operation *op) { isUnknown |= llvm::any_of(op->getResultTypes(), hasUnknownSizes); });
    wrapScalars(function);
    Block &body = function.front();
    auto updateType = [&] {
      function.setType(
          FunctionType::get(&getContext(), body.getArgumentTypes(), body.back().getOperandTypes()));
    };
    updateType();
    if (isUnknown && failed(specialize(function, *shapes)))
      return signalPassFailure();
    updateType();
  }
};

} // namespace
} // namespace cg
