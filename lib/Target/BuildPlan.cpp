#include "cg/Analysis/CommandGraph.h"
#include "cg/Analysis/Layout.h"
#include "cg/Support/Locations.h"
#include "cg/Target/Plan.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace cg {
namespace {

std::optional<plan::ElementType> getElementType(Type type) {
  using enum plan::ElementType;
  if (type.isInteger(1))
    return Bool;
  if (type.isF16() || type.isBF16())
    return type.isF16() ? F16 : BF16;
  if (type.isF32() || type.isF64())
    return type.isF32() ? F32 : F64;
  for (auto [bits, element] : {std::pair(8, I8), {16, I16}, {32, I32}, {64, I64}})
    if (type.isInteger(bits))
      return element;
  return type.isIndex() ? std::optional(I64) : std::nullopt;
}

template <typename Table>
Table &append(std::vector<std::unique_ptr<Table>> &tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

std::vector<int64_t> toVector(ArrayRef<int64_t> values) { return values.vec(); }

std::unique_ptr<plan::TensorTypeT> describeType(Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  auto described = std::make_unique<plan::TensorTypeT>();
  described->element = *getElementType(type.getElementType());
  described->shape = toVector(type.getShape());
  described->strides = toVector(getStrides(type));
  return described;
}

std::unique_ptr<plan::Extent> describeExtent(ArrayRef<int64_t> sizes) {
  auto at = [&](size_t axis) { return axis < sizes.size() ? sizes[axis] : 1; };
  return std::make_unique<plan::Extent>(at(0), at(1), at(2));
}

plan::Space getSpace(Value buffer) {
  return isHostBuffer(buffer.getType()) ? plan::Space::Host : plan::Space::Device;
}

plan::RoutineUnion describeRoutine(RoutineAttr routine) {
  plan::RoutineUnion described;
  if (auto matmul = dyn_cast<MatmulAttr>(routine))
    described.Set(plan::MatmulT{.tf32 = matmul.getTf32()});
  else if (auto conv = dyn_cast<ConvolutionAttr>(routine))
    described.Set(plan::ConvolutionT{.strides = toVector(conv.getStrides()),
                                     .padding = toVector(conv.getPadding()),
                                     .dilations = toVector(conv.getDilations()),
                                     .tf32 = conv.getTf32()});
  else if (auto attention = dyn_cast<AttentionAttr>(routine))
    described.Set(plan::AttentionT{.scale = attention.getScale().getValueAsDouble(),
                                   .causal = attention.getCausal()});
  if (auto gradient = dyn_cast<ConvolutionGradientAttr>(routine)) {
    described = describeRoutine(gradient.getConvolution());
    described.AsConvolution()->gradient =
        gradient.getFilter() ? plan::Gradient::Filter : plan::Gradient::Input;
    described.AsConvolution()->unordered = gradient.getUnordered();
  } else if (auto pass = dyn_cast<AttentionPassAttr>(routine)) {
    described = describeRoutine(pass.getAttention());
    described.AsAttention()->pass = pass.getBackward() ? plan::Pass::Backward : plan::Pass::Forward;
    described.AsAttention()->dropout = pass.getDropout().getValueAsDouble();
  }
  return described;
}

class PlanBuilder {
public:
  explicit PlanBuilder(func::FuncOp function) : function(function) {}

  FailureOr<CompiledPlan> build() {
    table.name = function.getName();
    for (BlockArgument argument : function.getArguments()) {
      if (!isBufferType(argument.getType()) || !getElementType(getElementTypeOrSelf(argument)))
        return emitError(argument.getLoc(), "a plan cannot bind an argument of type ")
               << argument.getType() << "; was the input compiled with --cg-pipeline?";
      places[argument] = {static_cast<uint32_t>(plan::Base::FirstBinding) + argument.getArgNumber(),
                          0};
      bool isOutput = function.getArgAttr(argument.getArgNumber(), outputAttrName) != nullptr;
      plan::BindingT &binding = append(table.bindings);
      binding.type = describeType(argument);
      binding.role = isOutput ? plan::Role::Output : plan::Role::Input;
      binding.space = getSpace(argument);
      binding.alignment = getAlignment(argument);
    }
    for (Operation &op : function.front())
      if (failed(add(op)))
        return failure();
    for (auto [argument, binding] : llvm::zip_equal(function.getArguments(), table.bindings))
      if (binding->role == plan::Role::Output && getNumElements(argument) > 0 &&
          !written.contains(argument))
        return emitError(argument.getLoc(), "nothing writes this output");
    return std::move(result);
  }

private:
  static LogicalResult rejectLeftover(Operation &op) {
    return op.emitError("a plan cannot hold '")
           << op.getName() << "' here; was the input compiled with --cg-pipeline?";
  }

  /// Puts a pool or a constant after the earlier ones of its base.
  uint64_t place(Value buffer, plan::Base base, uint64_t &total) {
    places[buffer] = {static_cast<uint32_t>(base), total};
    return std::exchange(
        total,
        total + llvm::alignTo(getSpanBytes(cast<MemRefType>(buffer.getType())), poolAlignment));
  }

  LogicalResult addConstant(ConstantOp op) {
    std::optional<ConstantData> data = ConstantData::get(op.getValue());
    if (!data)
      return op.emitError("the data of this constant is elided, missing or of the wrong size; "
                          "export the model with its weights");
    uint64_t offset = isHostBuffer(op.getType())
                          ? place(op, plan::Base::HostConstants, table.host_constants_size)
                          : place(op, plan::Base::DeviceConstants, table.device_constants_size);
    result.constants.push_back(
        {getSpace(op), offset, static_cast<uint64_t>(getSpanBytes(op.getType())), *data});
    return success();
  }

  template <typename Action>
  LogicalResult addStep(Action action) {
    append(table.steps).action.Set(std::move(action));
    return success();
  }

  LogicalResult add(Operation &op) {
    return TypeSwitch<Operation *, LogicalResult>(&op)
        .Case([&](SliceOp) { return success(); })
        .Case([&](func::ReturnOp) {
          return op.getNumOperands() == 0 ? success() : rejectLeftover(op);
        })
        .Case([&](ConstantOp constant) { return addConstant(constant); })
        .Case([&](PoolOp pool) {
          if (isHostBuffer(pool.getType()))
            place(pool, plan::Base::HostPool, table.host_pool_size);
          else
            place(pool, plan::Base::DevicePool, table.device_pool_size);
          return success();
        })
        .Case<UploadOp, ReadBackOp>([&](auto transfer) {
          noteWrite(transfer.getTarget());
          return addStep(describeMove<plan::TransferT>(transfer));
        })
        .Case([&](SynchronizeOp) { return addStep(plan::SynchronizeT()); })
        .Case([&](RegionOpInterface region) { return addGraph(region); })
        .Default([&](Operation *) { return rejectLeftover(op); });
  }

  std::unique_ptr<plan::Buffer> describe(Value buffer) {
    Footprint footprint(buffer);
    auto [base, offset] = places.at(footprint.root);
    return std::make_unique<plan::Buffer>(base, offset + footprint.begin,
                                          footprint.end - footprint.begin);
  }

  template <typename Table, typename Op>
  Table describeMove(Op op) {
    Table move;
    move.source = describe(op.getSource());
    move.target = describe(op.getTarget());
    return move;
  }

  void noteWrite(Value buffer) {
    auto argument = dyn_cast<BlockArgument>(Footprint(buffer).root);
    if (!argument)
      return;
    written.insert(argument);
    if (plan::Role &role = table.bindings[argument.getArgNumber()]->role; role == plan::Role::Input)
      role = plan::Role::Mutated;
  }

  LogicalResult addGraph(RegionOpInterface region) {
    for (Operation &op : region.getBlock().without_terminator()) {
      if (!isa<CommandOpInterface, SliceOp, ConstantOp>(op))
        return rejectLeftover(op);
      if (!isa<CommandOpInterface>(op) && failed(add(op)))
        return failure();
    }
    if (failed(checkRaces(region)))
      return failure();
    CommandGraph commands(region);
    plan::GraphT graph;
    graph.space = isa<HostOp>(region) ? plan::Space::Host : plan::Space::Device;
    for (unsigned number : llvm::seq(commands.size())) {
      CommandOpInterface command = commands[number];
      plan::NodeT &node = append(graph.nodes);
      node.location = describeLocation(command.getLoc());
      for (Value token : SetVector<Value>(llvm::from_range, command.getAfter()))
        node.after.emplace_back(commands.getNumber(token.getDefiningOp()),
                                mayOverlap(token.getDefiningOp(), command)
                                    ? plan::EdgeKind::Programmatic
                                    : plan::EdgeKind::Completion);
      for (BufferUse use : command.getBufferUses())
        if (use.writes())
          noteWrite(use.getBuffer());
      if (failed(describe(command, node.command)))
        return failure();
    }
    return graph.nodes.empty() ? success() : addStep(std::move(graph));
  }

  LogicalResult describe(Operation *op, plan::CommandUnion &command) {
    if (auto launch = dyn_cast<LaunchOp>(op))
      return describeLaunch(launch, command);
    if (auto copy = dyn_cast<CopyOp>(op)) {
      command.Set(describeMove<plan::CopyT>(copy));
    } else if (auto fill = dyn_cast<FillOp>(op)) {
      APInt pattern = *getFillPattern(fill.getValue());
      plan::FillT described;
      described.target = describe(fill.getTarget());
      described.pattern = pattern.getZExtValue();
      described.pattern_size = pattern.getBitWidth() / 8;
      command.Set(std::move(described));
    } else {
      auto call = cast<LibraryOp>(op);
      plan::LibraryT library;
      library.routine = describeRoutine(call.getRoutine());
      library.workspace = call.getWorkspace() ? describe(call.getWorkspace()) : nullptr;
      SmallVector<Value> buffers(call.getInputs());
      llvm::append_range(buffers, call.getOutputs());
      library.output_count = call.getOutputs().size();
      for (Value buffer : buffers) {
        if (getNumElements(buffer) == 0 || !getElementType(getElementTypeOrSelf(buffer)))
          return call.emitOpError("cannot pass ") << buffer.getType() << " to a library";
        plan::OperandT &operand = append(library.operands);
        operand.buffer = describe(buffer);
        operand.type = describeType(buffer);
        operand.alignment = getAlignment(buffer);
      }
      command.Set(std::move(library));
    }
    return success();
  }

  LogicalResult describeLaunch(LaunchOp op, plan::CommandUnion &command) {
    auto binary = symbols.lookupNearestSymbolFrom<BinaryOp>(op, op.getKernel());
    if (!binary)
      return op.emitError("the kernel is not compiled; was the input compiled with --cg-pipeline?");
    auto [entry, isNew] = kernels.try_emplace(binary, kernels.size());
    if (isNew) {
      StringRef host = binary.getHost().value_or("");
      plan::KernelT &kernel = append(table.kernels);
      kernel.name = binary.getName();
      kernel.ptx = binary.getPtx().value_or("");
      kernel.host_object.assign(host.bytes_begin(), host.bytes_end());
      if (binary.getChecks())
        for (StringRef message : binary.getChecksAttr().getAsValueRange<StringAttr>())
          kernel.checks.push_back(message.str());
      if (binary.getChip() && binary.getChip()->compare_numeric(table.chip) > 0)
        table.chip = *binary.getChip();
    }
    plan::LaunchT launch;
    launch.kernel = entry->second;
    launch.grid = describeExtent(*op.getGrid());
    launch.block = describeExtent(*op.getBlock());
    for (BufferUse use : op.getBufferUses()) {
      plan::ArgumentT &argument = append(launch.arguments);
      argument.buffer = describe(use.getBuffer());
      argument.by_value = use.access == Access::Value;
    }
    command.Set(std::move(launch));
    return success();
  }

  func::FuncOp function;
  CompiledPlan result;
  plan::PlanT &table = result.table;
  SymbolTableCollection symbols;
  /// The base and offset of each argument, pool and constant.
  DenseMap<Value, std::pair<uint32_t, uint64_t>> places;
  DenseMap<Operation *, uint32_t> kernels;
  DenseSet<Value> written;
};

} // namespace

FailureOr<CompiledPlan> buildPlan(ModuleOp module) {
  auto functions = llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                          [](func::FuncOp f) { return f.isPublic(); });
  if (functions.size() != 1)
    return module.emitError("a plan needs one public function, and the input has ")
           << functions.size();
  return PlanBuilder(functions.front()).build();
}

} // namespace cg
