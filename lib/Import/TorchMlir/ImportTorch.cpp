#include "Symbols.h"
#include "TorchItems.h"
#include "cg/Builders/Scalar.h"
#include "cg/Dialect/Aten/AtenOps.h"
#include "cg/Dialect/Torch/TorchDialect.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_IMPORTTORCH
#include "cg/Passes.h.inc"

namespace {

using torch::Item;

/// The global with the key of the next random draw.
constexpr StringLiteral keyName = "cg.random_key";

StringRef getOpaqueName(Type type) {
  auto opaque = dyn_cast<OpaqueType>(type);
  return opaque ? opaque.getTypeData() : "";
}

/// The tensor that holds a value of `type`, or null. A number has rank 0.
RankedTensorType getHolderType(Type type) {
  Builder builder(type.getContext());
  Type element = StringSwitch<Type>(getOpaqueName(type))
                     .Case("int", builder.getI64Type())
                     .Case("float", builder.getF64Type())
                     .Case("bool", builder.getI1Type())
                     .Default(nullptr);
  return element ? RankedTensorType::get({}, element) : dyn_cast<RankedTensorType>(type);
}

/// Regions and functions pass only signless tensors.
SmallVector<Type> getPassedTypes(TypeRange types) {
  return llvm::map_to_vector(types, [](Type type) -> Type {
    return getHolderType(type).clone(getSignless(getHolderType(type).getElementType()));
  });
}

/// The overload in cg's tables that does what one of torch-mlir's own ops does.
StringRef getCallee(StringRef name) {
  name.consume_front("torch.");
  name.consume_front("aten.");
  return StringSwitch<StringRef>(name)
      .Cases({"to.dtype",
              "to.dtype_layout",
              "to.device",
              "to.prim_Device",
              "to.other",
              "cpu",
              "cuda",
              "type_as",
              "contiguous",
              "detach",
              "alias",
              "tensor_static_info_cast",
              "prim.NumToTensor.Scalar",
              "tensor.int",
              "tensor.float",
              "Int.bool",
              "Int.Scalar",
              "Int.float",
              "Bool.int",
              "Float.Scalar"},
             "clone")
      .Cases({"item", "Int.Tensor", "Float.Tensor", "Bool.Tensor"}, "view")
      .Case("index.Tensor_hacked_twin", "index.Tensor")
      .Case("index_put.hacked_twin", "index_put")
      .Case("slice_scatter", "cg.slice_scatter")
      .Case("scatter_reduce.two", "cg.scatter_reduce")
      .Case("diagonal_scatter", "cg.diagonal_scatter")
      .Case("unfold", "cg.unfold")
      .Case("isclose", "cg.isclose")
      .Case("isfinite", "cg.isfinite")
      .Case("uniform", "cg.uniform")
      .Case("multinomial", "cg.multinomial")
      .Case("__interpolate.size_list_scale_list", "cg.interpolate")
      .StartsWith("quantized_decomposed.quantize_per_tensor", "cg.quantize")
      .StartsWith("quantized_decomposed.dequantize_per_tensor", "cg.dequantize")
      .Case("quantized_decomposed.quantize_per_channel", "cg.quantize_channels")
      .Case("quantized_decomposed.dequantize_per_channel", "cg.dequantize_channels")
      .Case("softmax.int", "_softmax")
      .Case("log_softmax.int", "_log_softmax")
      .Case("runtime.assert", "_assert_async.msg")
      .Cases({"broadcast_to", "expand", "expand_as"}, "cg.broadcast")
      .Cases({"add", "add.int", "add.float", "add.float_int"}, "prims.add")
      .Cases({"sub", "sub.int", "sub.float"}, "prims.sub")
      .Cases({"mul", "mul.int", "mul.float", "mul.float_int", "mul.int_float"}, "prims.mul")
      .Cases({"div", "div.int", "div.float"}, "cg.divide")
      .Cases({"neg.int", "neg.float"}, "neg")
      .Case("floordiv.int", "floor_divide")
      .Case("remainder.int", "remainder.Scalar")
      .Case("prim.max.int", "maximum")
      .Case("prim.min.int", "minimum")
      .Case("ceil.float", "cg.ceil")
      .Case("sqrt.int", "sqrt")
      .Case("__not__", "logical_not")
      .Case("__and__.bool", "logical_and")
      .Case("__or__.bool", "logical_or")
      .Cases({"eq.int", "eq.float"}, "eq.Scalar")
      .Cases({"ne.int", "ne.float", "ne.float_int"}, "ne.Scalar")
      .Cases({"lt.int", "lt.float", "lt.float_int"}, "lt.Scalar")
      .Cases({"le.int", "le.float"}, "le.Scalar")
      .Cases({"gt.int", "gt.float", "gt.float_int"}, "gt.Scalar")
      .Cases({"ge.int", "ge.float", "ge.float_int"}, "ge.Scalar")
      .Default(name);
}

/// Gives 0 unless `value` is a `torch.symbolic_int` with a usable range.
Size getSymbol(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || op->getName().getStringRef() != "torch.symbolic_int")
    return 0;
  auto name = op->getAttrOfType<StringAttr>(torch::valueAttrName);
  auto getBound = [&](StringRef bound, int64_t absent) {
    Attribute given = op->getAttr(bound);
    return given && isSizeAttr(given) ? getSize(given).hint() : absent;
  };
  int64_t min = getBound("min_val", 0), max = getBound("max_val", INT64_MAX);
  max = max > maxSpan ? largestDimension : max;
  // PyTorch traces as if no size were 0 or 1, and then takes those too.
  min = min == 2 ? 0 : std::max<int64_t>(min, 0);
  return name && min < max ? Size::getSymbol(op->getContext(), name, min, max) : 0;
}

/// Gives `argument` the sizes that a `torch.bind_symbolic_shape` states for `original`. The ops
/// imply the other relations, so only those of the form `factor * symbol + offset` are taken.
void takeBoundSizes(BlockArgument original, BlockArgument argument) {
  auto found = llvm::find_if(original.getUsers(), [&](Operation *user) {
    return user->getName().getStringRef() == "torch.bind_symbolic_shape";
  });
  auto bound = found == original.user_end()
                   ? nullptr
                   : found->getAttrOfType<AffineMapAttr>(torch::valueAttrName);
  Shape shape(getShape(argument));
  if (!bound || bound.getValue().getNumResults() != shape.size() ||
      bound.getValue().getNumDims() != 0 ||
      bound.getValue().getNumSymbols() + 1 != found->getNumOperands())
    return;
  MLIRContext *context = argument.getContext();
  Shape symbols = llvm::map_to_vector(found->getOperands().drop_front(), getSymbol);
  auto inPlace = llvm::map_to_vector(symbols, [&](Size each) { return toAffine(context, each); });
  for (auto [dimension, size, expr] : llvm::enumerate(shape, bound.getValue().getResults())) {
    if (!ShapedType::isDynamic(size.hint()))
      continue;
    Size stated = llvm::is_contained(symbols, 0) ? 0 : toSize(expr.replaceSymbols(inPlace));
    Shape used = findSymbols(stated);
    size = used.size() == 1 && matchLinear(stated, used[0]) && isKnownNonNegative(stated)
               ? stated
               : getDimensionSymbol(argument, dimension);
  }
  argument.setType(getTensorType(shape, argument));
}

class TorchImporter {
public:
  explicit TorchImporter(func::FuncOp function)
      : function(function), b(function.getLoc(), function.getContext()) {
    function.walk([&](Operation *op) {
      StringRef name = op->getName().getStringRef();
      usesGpu |= name == "torch.aten.cuda" ||
                 (op->getNumResults() == 1 && getDevice(op->getResult(0)).starts_with("cuda"));
    });
  }

  LogicalResult run() {
    if (failed(requireHolders(function, function.getArgumentTypes())) ||
        failed(requireHolders(function, function.getResultTypes())))
      return failure();
    auto isUnsigned = [](Type type) { return getElementTypeOrSelf(type).isUnsignedInteger(8); };
    for (auto [number, type] : llvm::enumerate(function.getArgumentTypes()))
      if (isUnsigned(type))
        function.setArgAttr(number, unsignedAttrName, b.getUnitAttr());
    for (auto [number, type] : llvm::enumerate(function.getResultTypes()))
      if (isUnsigned(type))
        function.setResultAttr(number, unsignedAttrName, b.getUnitAttr());
    Region original;
    original.takeBody(function.getBody());
    Block *body = addBlock(function.getBody(), original.getArguments());
    for (BlockArgument argument : original.getArguments()) {
      if (usesGpu && isSaidToBeOnHost(argument))
        function.setArgAttr(argument.getArgNumber(), hostAttrName, b.getUnitAttr());
      takeBoundSizes(argument, body->getArgument(argument.getArgNumber()));
      bind(argument, body->getArgument(argument.getArgNumber()),
           function.getArgAttr(argument.getArgNumber(), hostAttrName) != nullptr);
    }
    if (failed(import(original, "func.return")))
      return failure();
    SmallVector<Value> results;
    for (auto [number, result] : llvm::enumerate(original.front().back().getOperands())) {
      bool onHost = items[result].onHost || function.getResultAttr(number, hostAttrName);
      if (onHost)
        function.setResultAttr(number, hostAttrName, b.getUnitAttr());
      results.push_back(pass(result, onHost));
    }
    func::ReturnOp::create(b, results);
    function.setType(b.getFunctionType(body->getArgumentTypes(), ValueRange(results).getTypes()));
    return success();
  }

  bool drawsNumbers = false;

private:
  static StringRef getDevice(Value value) {
    Operation *op = value.getDefiningOp();
    auto name = op ? op->getAttrOfType<StringAttr>(torch::valueAttrName) : nullptr;
    return name && getOpaqueName(value.getType()) == "Device" ? name.getValue() : "";
  }

  /// torch.export notes the device of a tensor before it moves it.
  static bool isSaidToBeOnHost(Value argument) {
    return llvm::any_of(argument.getUsers(), [](Operation *user) {
      return user->getName().getStringRef() == "torch.aten._assert_tensor_metadata" &&
             llvm::any_of(user->getOperands(), [](Value v) { return getDevice(v) == "cpu"; });
    });
  }

  static LogicalResult reject(Operation *op, const Twine &reason) {
    return op->emitError("unsupported op '")
           << op->getName() << "': " << reason << torch::linalgAdvice;
  }

  static LogicalResult requireHolders(Operation *op, TypeRange types) {
    return llvm::all_of(types, getHolderType)
               ? success()
               : reject(op, "it passes more than tensors and numbers");
  }

  Block *addBlock(Region &region, ValueRange like) {
    return b.createBlock(&region, {}, getPassedTypes(like.getTypes()),
                         llvm::map_to_vector(like, [](Value v) { return v.getLoc(); }));
  }

  ResultRange call(StringRef callee, ArrayRef<Item> arguments, TypeRange types, bool onHost) {
    return torch::createCall(b, callee, arguments, types, onHost);
  }

  /// Each draw advances the key, so that trips of a loop and later calls get other numbers.
  Item takeKey() {
    auto type = RankedTensorType::get({2}, b.getI64Type());
    auto global = SymbolRefAttr::get(b.getContext(), keyName);
    Item key{.tensor = ml_program::GlobalLoadOp::create(b, type, global)};
    Value next = call("prims.add", {key, {b.getI64IntegerAttr(1)}}, type, false)[0];
    ml_program::GlobalStoreOp::create(b, global, next);
    drawsNumbers = true;
    return key;
  }

  Value reinterpret(Value tensor, Type type, bool onHost) {
    return tensor.getType() == type
               ? tensor
               : call("view.dtype", {{.tensor = tensor}, {b.getUnitAttr()}}, type, onHost)[0];
  }

  void bind(Value original, Value tensor, bool onHost = false) {
    items[original] = {.tensor = reinterpret(tensor, getHolderType(original.getType()), onHost),
                       .isNumber = !isa<TensorType>(original.getType()),
                       .onHost = onHost};
  }

  Value pass(Value original, bool onHost = false) {
    Item item = items[original];
    if (!item.tensor || item.onHost != onHost)
      item.tensor = call("clone", item, getHolderType(original.getType()), onHost)[0];
    return reinterpret(item.tensor, getPassedTypes(original.getType())[0], onHost);
  }

  SmallVector<Value> passAll(ValueRange originals) {
    return llvm::map_to_vector(originals, [&](Value original) { return pass(original); });
  }

  Value readScalar(Value original) {
    return tensor::ExtractOp::create(b, pass(original), ValueRange());
  }

  /// Imports all but the terminator, which must be `end`.
  LogicalResult import(Region &region, StringRef end) {
    if (!region.hasOneBlock() || region.front().empty() ||
        region.front().back().getName().getStringRef() != end)
      return emitError(b.getLoc(), "a region must be one block that ends in ") << end;
    for (Operation &op : llvm::drop_end(region.front())) {
      b.setLoc(op.getLoc());
      if (failed(import(&op)))
        return failure();
    }
    return success();
  }

  LogicalResult import(Operation *op) {
    StringRef name = op->getName().getStringRef();
    Attribute value = op->getAttr(torch::valueAttrName);
    bool givesOne = op->getNumResults() == 1;
    auto arguments = llvm::map_to_vector(op->getOperands(), [&](Value v) { return items[v]; });
    if (!name.starts_with("torch."))
      return reject(op, "it is among ops of the torch dialect");
    if (name == "torch.prim.If")
      return importBranch(op);
    if (name == "torch.prim.Loop")
      return importLoop(op);
    if (name == "torch.vtensor.literal")
      return importLiteral(op, dyn_cast_if_present<ElementsAttr>(value));
    if (name.starts_with("torch.constant.") && givesOne && value)
      items[op->getResult(0)] = {value};
    else if (name == "torch.prim.ListConstruct" && givesOne)
      items[op->getResult(0)] = {.list = {arguments.begin(), arguments.end()}};
    else if (name == "torch.aten.Int.bool" && givesOne && arguments.size() == 1 &&
             isa_and_present<BoolAttr>(arguments[0].constant))
      items[op->getResult(0)] = {
          b.getI64IntegerAttr(cast<BoolAttr>(arguments[0].constant).getValue())};
    else if (!llvm::is_contained({"torch.aten._assert_tensor_metadata", "torch.symbolic_int",
                                  "torch.bind_symbolic_shape"},
                                 name) &&
             !unpacked.contains(op))
      return importCall(op, arguments);
    return success();
  }

  bool runsOnHost(Operation *op, StringRef callee, ArrayRef<Item> arguments) const {
    if (!usesGpu || callee == "torch.aten.cuda" || callee == "torch.aten.cpu")
      return usesGpu && callee.ends_with("cpu");
    for (Value operand : op->getOperands())
      if (StringRef device = getDevice(operand); !device.empty())
        return device == "cpu";
    bool usesHost = false, usesDevice = false;
    for (const Item &argument : arguments)
      for (const Item &item : argument.list.empty() ? ArrayRef(argument) : ArrayRef(argument.list))
        if (item.tensor && !item.tensor.getDefiningOp<arith::ConstantOp>())
          (item.onHost ? usesHost : usesDevice) = true;
    return usesHost && !usesDevice;
  }

  LogicalResult importCall(Operation *op, SmallVector<Item> arguments) {
    StringRef name = op->getName().getStringRef();
    auto text = op->getAttrOfType<StringAttr>(torch::valueAttrName);
    if (text && name == "torch.operator") {
      name = text;
    } else if (text && arguments.size() == 1 && getHolderType(op->getOperandTypes()[0])) {
      bool onHost = arguments[0].onHost;
      arguments = {{.tensor = pass(op->getOperand(0), onHost), .onHost = onHost}, {text}};
    }
    // A list of tensors has no element types, so they are taken from the op that unpacks it.
    Operation *typed = op;
    if (op->hasOneUse() && op->user_begin()->getName().getStringRef() == "torch.prim.ListUnpack")
      typed = *op->user_begin();
    if (op->getNumRegions() > 0)
      return reject(op, "it has a region");
    if (failed(requireHolders(op, typed->getResultTypes())))
      return failure();
    bool onHost = runsOnHost(op, name, arguments);
    auto types = llvm::map_to_vector(typed->getResultTypes(),
                                     [](Type type) -> Type { return getHolderType(type); });
    StringRef callee = getCallee(name);
    auto isNone = [](const Item &item) { return isa_and_present<UnitAttr>(item.constant); };
    if ((callee == "cg.uniform" || callee == "cg.multinomial") && arguments.size() == 4) {
      if (!isNone(arguments.back()))
        return reject(op, "it has a generator of its own");
      arguments.back() = takeKey();
    }
    // With an order, this may be a norm of matrices.
    if (callee == "linalg_norm" && arguments.size() > 1 && isNone(arguments[1])) {
      callee = "linalg_vector_norm";
      arguments[1] = {b.getI64IntegerAttr(2)};
    }
    Value expanded =
        types.size() == 1
            ? torch::expandComplex(b, callee, arguments, cast<RankedTensorType>(types[0]), onHost)
            : Value();
    ValueRange results = expanded ? ValueRange(expanded) : call(callee, arguments, types, onHost);
    for (auto [original, tensor] : llvm::zip_equal(typed->getResults(), results))
      bind(original, tensor, onHost);
    unpacked.insert(typed);
    return success();
  }

  LogicalResult importLiteral(Operation *op, ElementsAttr value) {
    if (!value || op->getNumResults() != 1 || failed(requireHolders(op, op->getResultTypes())))
      return op->emitOpError("needs a value and a tensor type");
    auto type = cast<RankedTensorType>(getPassedTypes(op->getResultTypes())[0]);
    Type given = value.getElementType(), element = type.getElementType();
    auto dense = dyn_cast<DenseIntOrFPElementsAttr>(value);
    auto resource = dyn_cast<DenseResourceElementsAttr>(value);
    if (value.getShapedType().getShape() != type.getShape() || (!dense && !resource) ||
        (given != element &&
         !(given.isInteger() && element.isInteger(given.getIntOrFloatBitWidth()))))
      return op->emitOpError("has a value of another type than its result");
    value = dense ? cast<ElementsAttr>(dense.bitcast(element))
                  : DenseResourceElementsAttr::get(type, resource.getRawHandle());
    bind(op->getResult(0), arith::ConstantOp::create(b, value));
    return success();
  }

  LogicalResult importBranch(Operation *op) {
    if (op->getNumOperands() != 1 || op->getNumRegions() != 2 ||
        getOpaqueName(op->getOperandTypes()[0]) != "bool" ||
        llvm::any_of(op->getRegions(), [](Region &r) { return r.getNumArguments() > 0; }))
      return op->emitOpError("needs a condition and two regions");
    if (failed(requireHolders(op, op->getResultTypes())))
      return failure();
    auto branch = scf::IfOp::create(b, getPassedTypes(op->getResultTypes()),
                                    readScalar(op->getOperand(0)), false, false);
    for (auto [original, region] : llvm::zip_equal(op->getRegions(), branch->getRegions())) {
      addBlock(region, {});
      if (failed(import(original, "torch.prim.If.yield")))
        return failure();
      if (original.front().back().getOperandTypes() != op->getResultTypes())
        return op->emitOpError("must yield its result types");
      scf::YieldOp::create(b, passAll(original.front().back().getOperands()));
    }
    b.setInsertionPointAfter(branch);
    for (auto [original, result] : llvm::zip_equal(op->getResults(), branch.getResults()))
      bind(original, result);
    return success();
  }

  /// The operands are the maximum trip count, the initial condition and the initial carried values.
  /// The new loop carries the trip's number in place of that count.
  LogicalResult importLoop(Operation *op) {
    TypeRange types = op->getOperandTypes();
    if (types.size() < 2 || getOpaqueName(types[0]) != "int" || getOpaqueName(types[1]) != "bool" ||
        types.drop_front(2) != op->getResultTypes() || op->getNumRegions() != 1 ||
        op->getRegion(0).getNumArguments() != types.size() - 1)
      return op->emitOpError("needs a count, a condition, and a region that takes what it carries");
    if (failed(requireHolders(op, types)))
      return failure();
    Region &original = op->getRegion(0);
    SmallVector<Value> inits = passAll(op->getOperands());
    Value limit = std::exchange(inits[0], call("zeros", {}, inits[0].getType(), false)[0]);
    auto loop = scf::WhileOp::create(b, ValueRange(inits).getTypes(), inits);
    ValueRange carried = addBlock(loop.getBefore(), op->getOperands())->getArguments();
    Value hasTrips = call("lt.Tensor", {{.tensor = carried[0]}, {.tensor = limit}},
                          carried[1].getType(), false)[0];
    Value goesOn = call("logical_and", {{.tensor = hasTrips}, {.tensor = carried[1]}},
                        hasTrips.getType(), false)[0];
    scf::ConditionOp::create(b, tensor::ExtractOp::create(b, goesOn, ValueRange()), carried);

    carried = addBlock(loop.getAfter(), op->getOperands())->getArguments();
    for (auto [number, argument] : llvm::enumerate(original.getArguments())) {
      size_t place = number == 0 ? 0 : number + 1;
      if (argument.getType() != types[place])
        return op->emitOpError("needs a region that takes the types that it carries");
      bind(argument, carried[place]);
    }
    if (failed(import(original, "torch.prim.Loop.condition")))
      return failure();
    if (TypeRange(original.front().back().getOperands()) != types.drop_front())
      return op->emitOpError("must yield the types that it carries");
    SmallVector<Value> next = passAll(original.front().back().getOperands());
    next.insert(next.begin(), call("prims.add", {{.tensor = carried[0]}, {b.getI64IntegerAttr(1)}},
                                   limit.getType(), false)[0]);
    scf::YieldOp::create(b, next);
    b.setInsertionPointAfter(loop);
    for (auto [result, last] : llvm::zip_equal(op->getResults(), loop.getResults().drop_front(2)))
      bind(result, last);
    return success();
  }

  func::FuncOp function;
  ImplicitLocOpBuilder b;
  bool usesGpu = false;
  DenseMap<Value, Item> items;
  /// The ops whose results are bound already.
  DenseSet<Operation *> unpacked;
};

struct ImportTorch : impl::ImportTorchBase<ImportTorch> {
  void runOnOperation() override {
    auto isTorch = [](Operation &op) {
      return isa_and_present<torch::TorchDialect>(op.getDialect());
    };
    bool drawsNumbers = false;
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (llvm::none_of(function.getOps(), isTorch))
        continue;
      TorchImporter importer(function);
      if (failed(importer.run()))
        return signalPassFailure();
      drawsNumbers |= importer.drawsNumbers;
    }
    if (!drawsNumbers)
      return;
    auto b = OpBuilder::atBlockBegin(getOperation().getBody());
    Attribute first = b.getI64TensorAttr({0, 0});
    ml_program::GlobalOp::create(b, getOperation().getLoc(), keyName,
                                 RankedTensorType::get({2}, b.getI64Type()), /*is_mutable=*/true,
                                 first, b.getStringAttr("private"));
  }
};

} // namespace
} // namespace cg
