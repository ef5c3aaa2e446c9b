#include "SerialLoops.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/NormalForm.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace cg {
namespace {

/// One block copies the first values into the results. More would take longer than many trips.
constexpr int64_t maxSerialElements = 1 << 20;

bool isTensorValue(Value value) { return isa<TensorType>(value.getType()); }

/// Copies a loop into a block, with a buffer for each chain of tensor values.
class SerialLoopBuilder {
public:
  explicit SerialLoopBuilder(scf::WhileOp loop) : loop(loop), b(loop.getLoc(), loop.getContext()) {
    b.setInsertionPointToEnd(body.get());
  }

  LogicalResult run() {
    if (failed(convertControl(*loop)))
      return failure();
    SmallVector<unsigned> places;
    for (Value result : loop.getResults()) {
      Value buffer = isTensorValue(result) ? findBuffer(result)
                                           : addBuffer(getTensorType({}, result.getType()), {});
      if (!buffer)
        return failure();
      if (!isTensorValue(result))
        memref::StoreOp::create(b, mapping.lookup(result), buffer);
      places.push_back(cast<BlockArgument>(buffer).getArgNumber());
    }
    if (inits.empty() || elements > maxSerialElements)
      return failure();
    YieldOp::create(b);
    replaceLoop(places);
    return success();
  }

private:
  /// For each buffer, the tensor that it now holds, or null if none is known to.
  using Contents = DenseMap<Value, Value>;

  /// Without `init`, it starts undefined.
  Value addBuffer(RankedTensorType type, Value init) {
    if (!type.hasStaticShape() || type.getNumElements() == 0)
      return {};
    inits.push_back(init);
    elements += type.getNumElements();
    return body->addArgument(MemRefType::get(type.getShape(), type.getElementType()), b.getLoc());
  }

  /// Null unless `tensor` is still in its buffer.
  Value findBuffer(Value tensor) const {
    Value buffer = buffers.lookup(tensor);
    return buffer && contents.lookup(buffer) == tensor ? buffer : Value();
  }

  /// The buffer in which `tensor` may be changed. The outermost loop gets copies of its operands.
  Value takeBuffer(Value tensor, Operation &user) {
    if (tensor.getDefiningOp<tensor::EmptyOp>())
      return addBuffer(getTensorType(tensor), {});
    return &user == loop ? addBuffer(getTensorType(tensor), tensor) : findBuffer(tensor);
  }

  void hold(Value buffer, Value tensor) {
    buffers[tensor] = buffer;
    contents[buffer] = tensor;
  }

  bool isOutside(Value value) { return !loop->isAncestor(value.getParentRegion()->getParentOp()); }

  SmallVector<Value> getScalars(ValueRange values) {
    SmallVector<Value> scalars;
    for (Value value : values)
      if (!isTensorValue(value))
        scalars.push_back(mapping.lookupOrDefault(value));
    return scalars;
  }

  LogicalResult convert(Operation &op) {
    b.setLoc(op.getLoc());
    if (isa<scf::IfOp, scf::WhileOp>(op))
      return convertControl(op);
    if (auto insert = dyn_cast<tensor::InsertOp>(op)) {
      Value buffer = takeBuffer(insert.getDest(), op);
      if (!buffer)
        return failure();
      memref::StoreOp::create(b, mapping.lookupOrDefault(insert.getScalar()), buffer,
                              getScalars(insert.getIndices()));
      hold(buffer, insert);
      return success();
    }
    if (auto extract = dyn_cast<tensor::ExtractOp>(op);
        extract && !isOutside(extract.getTensor())) {
      Value buffer = findBuffer(extract.getTensor());
      if (buffer)
        mapping.map(
            extract.getResult(),
            memref::LoadOp::create(b, buffer, getScalars(extract.getIndices())).getResult());
      return success(buffer != nullptr);
    }
    if (isNormalScalarOp(op))
      b.clone(op, mapping);
    return success(isNormalScalarOp(op) || isa<tensor::EmptyOp>(op));
  }

  /// The tensors among `arguments` arrive in `given`. Gives the buffers of those that it passes on.
  FailureOr<SmallVector<Value>> convertRegion(Region &region, Region &copy, ArrayRef<Value> given) {
    OpBuilder::InsertionGuard guard(b);
    Block *block = b.createBlock(&copy);
    for (BlockArgument argument : region.getArguments()) {
      if (isTensorValue(argument))
        hold(given.consume_front(), argument);
      else
        mapping.map(argument, block->addArgument(argument.getType(), argument.getLoc()));
    }
    for (Operation &op : region.front().without_terminator())
      if (failed(convert(op)))
        return failure();
    Operation *terminator = region.front().getTerminator();
    b.insert(terminator->clone())->setOperands(getScalars(terminator->getOperands()));
    SmallVector<Value> passed;
    for (Value tensor : llvm::make_filter_range(terminator->getOperands(), isTensorValue)) {
      Value buffer = findBuffer(tensor);
      if (!buffer || llvm::is_contained(passed, buffer))
        return failure();
      passed.push_back(buffer);
    }
    return passed;
  }

  /// Gives the buffers of the results. A trip must leave each carried tensor in the buffer where
  /// the next one expects it, and change no other that existed before.
  FailureOr<SmallVector<Value>> convertLoop(Operation &op, Operation &copy) {
    SmallVector<Value> carried;
    for (Value init : llvm::make_filter_range(op.getOperands(), isTensorValue)) {
      Value buffer = takeBuffer(init, op);
      if (!buffer || llvm::is_contained(carried, buffer))
        return failure();
      carried.push_back(buffer);
    }
    for (Value buffer : carried)
      contents.erase(buffer);
    Contents before = contents;
    FailureOr<SmallVector<Value>> passed =
        convertRegion(op.getRegion(0), copy.getRegion(0), carried);
    if (failed(passed) || convertRegion(op.getRegion(1), copy.getRegion(1), *passed) != carried ||
        llvm::any_of(before,
                     [&](auto entry) { return contents.lookup(entry.first) != entry.second; }))
      return failure();
    return passed;
  }

  /// Both branches must leave each result in the same buffer.
  FailureOr<SmallVector<Value>> convertBranch(Operation &op, Operation &copy) {
    Contents before = contents;
    FailureOr<SmallVector<Value>> passed = convertRegion(op.getRegion(0), copy.getRegion(0), {});
    if (failed(passed) || op.getRegion(1).empty())
      return passed;
    Contents first = std::exchange(contents, before);
    if (convertRegion(op.getRegion(1), copy.getRegion(1), {}) != *passed)
      return failure();
    for (auto &[buffer, tensor] : contents)
      if (first.lookup(buffer) != tensor)
        tensor = nullptr;
    return passed;
  }

  LogicalResult convertControl(Operation &op) {
    SmallVector<Value> scalars(op.getResults());
    llvm::erase_if(scalars, isTensorValue);
    OperationState state(op.getLoc(), op.getName(), getScalars(op.getOperands()),
                         ValueRange(scalars).getTypes());
    state.addRegion();
    state.addRegion();
    Operation *copy = b.create(state);
    FailureOr<SmallVector<Value>> passed =
        isa<scf::IfOp>(op) ? convertBranch(op, *copy) : convertLoop(op, *copy);
    if (failed(passed))
      return failure();
    mapping.map(scalars, copy->getResults());
    for (auto [buffer, tensor] :
         llvm::zip(*passed, llvm::make_filter_range(op.getResults(), isTensorValue)))
      hold(buffer, tensor);
    return success();
  }

  /// `places` has the number of the buffer of each of the loop's results.
  void replaceLoop(ArrayRef<unsigned> places) {
    ImplicitLocOpBuilder outer(loop.getLoc(), loop);
    for (auto [init, buffer] : llvm::zip_equal(inits, body->getArgumentTypes()))
      if (auto type = cast<MemRefType>(buffer); !init)
        init = tensor::EmptyOp::create(outer, type.getShape(), type.getElementType());
    auto serial = SerialOp::create(outer, ValueRange(inits).getTypes(), inits);
    serial.getRegion().push_back(body.release());

    // Scalars from outside enter a kernel as tensors.
    outer.setInsertionPoint(serial);
    b.setInsertionPointToStart(serial.getBody());
    for (Value used : getUsedValues(serial)) {
      if (isTensorValue(used) || isConstantLike(used.getDefiningOp()))
        continue;
      Value holder = tensor::FromElementsOp::create(outer, getTensorType({}, used.getType()), used);
      replaceAllUsesInRegionWith(used, tensor::ExtractOp::create(b, holder, ValueRange()),
                                 serial.getRegion());
    }
    outer.setInsertionPointAfter(serial);
    for (auto [result, place] : llvm::zip_equal(loop.getResults(), places)) {
      Value tensor = serial.getResult(place);
      result.replaceAllUsesWith(
          isTensorValue(result) ? tensor : tensor::ExtractOp::create(outer, tensor, ValueRange()));
    }
    loop.erase();
  }

  scf::WhileOp loop;
  std::unique_ptr<Block> body = std::make_unique<Block>();
  ImplicitLocOpBuilder b;
  IRMapping mapping;
  /// For each buffer.
  SmallVector<Value> inits;
  int64_t elements = 0;
  /// For each tensor of the loop, where it was put.
  DenseMap<Value, Value> buffers;
  Contents contents;
};

} // namespace

LogicalResult formSerialLoop(scf::WhileOp loop) { return SerialLoopBuilder(loop).run(); }

} // namespace cg
