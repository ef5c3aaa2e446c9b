#include "Call.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Blocks.h"
#include "cg/Builders/Tensors.h"
#include "cg/Dialect/Torch/TorchDialect.h"
#include "cg/Import/Aten.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace cg::aten {
namespace {

const llvm::StringMap<Lowering> &getLowerings() {
  static const llvm::StringMap<Lowering> byCallee = [] {
    Lowerings table;
    for (auto add :
         {addAttention, addComposites, addElementwise, addFactories, addIndexing, addLayouts,
          addPooling, addRandom, addReductions, addLibraryCalls, addSorting, addViews})
      add(table);
    llvm::StringMap<Lowering> map;
    for (const Lowering &lowering : table)
      for (StringRef callee : llvm::split(lowering.callees, ' '))
        map.try_emplace(callee, lowering);
    return map;
  }();
  return byCallee;
}

bool isRealDtype(Type tensor) {
  Type element = getElementTypeOrSelf(tensor);
  return isHalf(element) || element.isF32() || element.isF64() || element.isUnsignedInteger(8) ||
         (element.isSignlessInteger() &&
          llvm::is_contained({1U, 8U, 16U, 32U, 64U}, element.getIntOrFloatBitWidth()));
}

/// Forks, joins, records and waits cut each stream into stretches of calls. This numbers them.
class Stretches {
public:
  explicit Stretches(Block &block) {
    DenseMap<Value, int> current;
    int count = 0;
    for (Operation &op : block) {
      if (auto call = dyn_cast<CallOp>(op); call && call.getStream())
        numbers[call] = current.lookup(call.getStream());
      else if (!call)
        for (Value value : llvm::concat<Value>(op.getOperands(), op.getResults()))
          if (isa<StreamType>(value.getType()))
            current[value] = ++count;
    }
  }

  /// Whether another stretch uses the result of a call. Views belong to none.
  bool isUsedOutside(Value tensor, Operation *producer) const {
    return numbers.contains(producer) && llvm::any_of(tensor.getUsers(), [&](Operation *user) {
             if (numbers.contains(user))
               return numbers.at(user) != numbers.at(producer);
             return llvm::any_of(user->getResults(),
                                 [&](Value view) { return isUsedOutside(view, producer); });
           });
  }

private:
  DenseMap<Operation *, int> numbers;
};

class Lowerer {
public:
  Lowerer(func::FuncOp function, RefusalHandler refuse)
      : function(function), refuse(refuse), stretches(function.front()) {}

  LogicalResult run() {
    for (BlockArgument argument : function.getArguments())
      if (function.getArgAttr(argument.getArgNumber(), hostAttrName))
        onHost.insert(argument);
    function.walk([&](ForeignCallOp call) {
      for (OpResult result : call->getResults())
        if (call.isOnHost(result))
          onHost.insert(result);
    });
    SmallVector<Operation *> lowered;
    bool valid = true;
    function.walk([&](Operation *op) {
      if (isa<CallOp, CurrentStreamOp, ForkOp, JoinOp, RecordOp, WaitOp>(op))
        lowered.push_back(op);
    });
    for (Operation *op : lowered)
      if (auto call = dyn_cast<CallOp>(op))
        valid &= lower(call);
    if (!valid)
      return failure();
    for (Operation *op : llvm::reverse(lowered))
      op->erase();
    eraseDeadOps(function.front());
    addGuards();
    return success();
  }

private:
  void addGuards() {
    SmallVector<Guard> all = getGuards(function);
    for (const Guard &given : all)
      guards.erase(given.holds);
    for (const auto &[holds, rule] : guards)
      all.push_back({holds, rule});
    setGuards(function, all);
  }

  /// Gives whether what `call` has built may be used.
  bool report(Call &call) {
    for (Size symbol : call.unfixed) {
      if (!unfixed.insert(symbol).second)
        continue;
      InFlightDiagnostic error = call.op.emitError("'")
                                 << call.op.getCallee() << "' needs a fixed value for \""
                                 << symbol.getName() << "\"";
      error.attachNote() << "the symbol cannot vary" << torch::shapesAdvice;
    }
    // A lowering that went on with a hint may refuse for that reason alone.
    if (call.unfixed.empty() && !call.refusal.empty())
      refuse(call.op, call.refusal);
    for (const auto &guard : call.guards)
      guards.insert(guard);
    return call.unfixed.empty() && call.refusal.empty();
  }

  /// Users that are calls find the dtype in their operand's type, so they get a cast that keeps it.
  void replace(OpResult result, Value value) {
    OpBuilder builder(result.getOwner());
    if (value.getType() != result.getType())
      value = UnrealizedConversionCastOp::create(builder, result.getLoc(), result.getType(), value)
                  .getResult(0);
    result.replaceAllUsesWith(value);
  }

  Tensor getOperand(CallOp op, Value tensor) {
    Type dtype = getElementTypeOrSelf(tensor);
    if (auto cast = tensor.getDefiningOp<UnrealizedConversionCastOp>())
      tensor = cast.getOperand(0);
    bool isCpuScalar = onHost.contains(tensor) && getShape(tensor).empty();
    OpBuilder builder(op);
    bool moves = onHost.contains(tensor) != op.getHost() && !isConstantLike(tensor.getDefiningOp());
    if (getNumElements(tensor) == 0)
      tensor = createZeros(builder, op.getLoc(), getTensorType(tensor));
    else if (moves && op.getHost())
      tensor = ToHostOp::create(builder, op.getLoc(), tensor);
    else if (moves)
      tensor = ToDeviceOp::create(builder, op.getLoc(), tensor);
    return {tensor, dtype, false, isCpuScalar};
  }

  static Results build(Call &call) {
    auto found = getLowerings().find(call.op.getCallee());
    if (found == getLowerings().end())
      return call.refuse("cg has no lowering for it");
    Signature signature(found->second.signature);
    if (!call.bind(signature))
      return {};
    if (call.op.getNumResults() == 0 && !call.op.getCallee().starts_with("_assert"))
      return call.refuse("it has no result");
    bool isEmpty = call.op.getNumResults() > 0 && llvm::all_of(call.op.getResults(), [](Value v) {
                     return getNumElements(v) == 0;
                   });
    Results results = isEmpty ? Results() : found->second.lower(call);
    results.resize(call.op.getNumResults());
    for (auto [number, result] : llvm::enumerate(results)) {
      if (result && call.refusal.empty())
        result = call.convert(call.reshape(result, call.getShape(number)), call.getDtype(number));
      else if (!isEmpty && call.isUsed(number))
        call.refuse("cg does not compute its result " + Twine(number));
    }
    return results;
  }

  bool lower(CallOp op) {
    auto isSignless = [](Value tensor) {
      return !getElementTypeOrSelf(tensor).isUnsignedInteger() ||
             tensor.getDefiningOp<UnrealizedConversionCastOp>();
    };
    if (!llvm::all_of(op.getTensors().getTypes(), isSizedTensor) ||
        !llvm::all_of(op.getResultTypes(), isSizedTensor)) {
      refuse(op, "it has unknown sizes, so --cg-specialize-shapes must run first");
      return false;
    }
    // These three are all that see complex numbers.
    bool takesParts = llvm::is_contained({"cg.real", "cg.imag", "cg.complex"}, op.getCallee());
    auto isDtype = [&](Type tensor) {
      auto complex = dyn_cast<ComplexType>(getElementTypeOrSelf(tensor));
      return isRealDtype(complex && takesParts ? complex.getElementType() : tensor);
    };
    bool hasDtypes =
        llvm::all_of(op.getTensors().getTypes(), isDtype) &&
        llvm::all_of(op->getOpResults(),
                     [&](OpResult r) {
                       return isDtype(r.getType()) || (r.getResultNumber() > 0 && r.use_empty() &&
                                                       getElementTypeOrSelf(r).isInteger());
                     }) &&
        llvm::all_of(op.getTensors(), isSignless);
    Call call(op, hasDtypes ? llvm::map_to_vector(op.getTensors(),
                                                  [&](Value v) { return getOperand(op, v); })
                            : SmallVector<Tensor>());
    Results results = hasDtypes ? build(call) : call.refuse("cg lacks one of its dtypes");
    bool isLowered = report(call);
    for (OpResult result : op.getResults()) {
      Value value = isLowered ? results[result.getResultNumber()].value : Value();
      RankedTensorType type =
          getTensorType(result).clone(getSignless(getElementTypeOrSelf(result)));
      // After a refusal, this stands in so that later refusals are found too.
      if (!value)
        value = createEmpty(call.b, op.getLoc(), type);
      Operation *producer = getViewBase(value).getDefiningOp();
      if (op.getHost())
        onHost.insert(value);
      else if (producer && isFusible(producer) && !isa<ScatterOp>(producer) &&
               stretches.isUsedOutside(result, op))
        value = RelayoutOp::create(call.b, value, ArrayRef(getRowMajorStrides(getShape(type))),
                                   /*apart=*/true);
      replace(result, value);
    }
    return isLowered;
  }

  func::FuncOp function;
  RefusalHandler refuse;
  Stretches stretches;
  DenseSet<Value> onHost;
  DenseSet<Size> unfixed;
  llvm::MapVector<Size, std::string> guards;
};

} // namespace

void forEachCallee(function_ref<void(const char *, const char *)> visit) {
  for (const auto &entry : getLowerings())
    visit(entry.getKeyData(), entry.second.signature.c_str());
}

LogicalResult lowerCalls(func::FuncOp function, RefusalHandler refuse) {
  if (!function.walk([](CallOp) { return WalkResult::interrupt(); }).wasInterrupted())
    return success();
  return Lowerer(function, refuse).run();
}

} // namespace cg::aten

namespace cg {
#define GEN_PASS_DEF_LOWERATEN
#include "cg/Passes.h.inc"

namespace {

struct LowerAten : impl::LowerAtenBase<LowerAten> {
  void runOnOperation() override {
    auto report = [](aten::CallOp op, StringRef reason) {
      op.emitError("unsupported call of '")
          << op.getCallee() << "': " << reason << torch::linalgAdvice;
    };
    if (failed(aten::lowerCalls(getOperation(), report)))
      signalPassFailure();
  }
};

} // namespace
} // namespace cg
