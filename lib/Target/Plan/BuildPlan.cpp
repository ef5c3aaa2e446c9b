#include "Descriptions.h"
#include "cg/Analysis/CommandGraph.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Phases.h"
#include "cg/Support/Limits.h"
#include "cg/Support/Locations.h"
#include "cg/Target/Plan.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace cg {
namespace {

template <typename Table>
Table &append(std::vector<std::unique_ptr<Table>> &tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

struct Place {
  size_t base = 0;
  Size offset;
};

class PlanBuilder {
public:
  PlanBuilder(func::FuncOp function, bool needsWeights, const Weights &weights)
      : function(function), needsWeights(needsWeights), weights(weights) {}

  FailureOr<CompiledPlan> build() {
    table.name = function.getName();
    weightsBase = toIndex(plan::Base::FirstBinding) +
                  llvm::count_if(llvm::seq(function.getNumArguments()), [&](unsigned number) {
                    return !weights.contains(number) && !function.getArgAttr(number, stateAttrName);
                  });
    for (BlockArgument argument : function.getArguments())
      if (failed(addArgument(argument)))
        return failure();
    for (Operation &op : function.front())
      if (failed(add(op)))
        return failure();
    for (auto [argument, binding] : bindings)
      if (binding->role == plan::Role::Output && getNumElements(argument) != 0 &&
          !written.contains(argument))
        return emitError(argument.getLoc(), "nothing writes this output");
    for (auto [number, weight] : weights) {
      BlockArgument argument = function.getArgument(number);
      if (written.contains(argument) && (!weight.isState || isHostBuffer(argument.getType())))
        return function.emitError("a plan can keep state only on the device, and argument ")
               << number << " is on the host, or a weight";
    }
    table.device_pool_size = expressions.encode(devicePoolBytes);
    table.host_pool_size = expressions.encode(hostPoolBytes);
    return std::move(result);
  }

private:
  LogicalResult addArgument(BlockArgument argument) {
    if (!isBufferType(argument.getType()) || !getElementType(getElementTypeOrSelf(argument)))
      return emitError(argument.getLoc(), "a plan cannot bind an argument of type ")
             << argument.getType() << "; was the input compiled with --cg-pipeline?";
    auto getAttribute = [&](StringRef name) {
      return function.getArgAttr(argument.getArgNumber(), name);
    };
    if (auto start = cast_if_present<ElementsAttr>(getAttribute(stateAttrName))) {
      if (!cast<MemRefType>(argument.getType()).getLayout().isIdentity())
        return emitError(argument.getLoc(), "state must be row-major");
      table.has_state = true;
      return addValue(argument, start);
    }
    if (auto weight = weights.find(argument.getArgNumber()); weight != weights.end()) {
      auto type = cast<MemRefType>(argument.getType());
      if (!getSpanBytes(type).isConstant())
        return emitError(argument.getLoc(), "a weight must have a constant size");
      auto [isState, offset, data] = weight->second;
      if (isHostBuffer(type))
        addData(argument, ConstantData::borrow(type.getElementType(),
                                               ArrayRef(data, getSpanBytes(type).hint())));
      else
        places[argument] = {weightsBase + (isState ? 1 : 0), static_cast<int64_t>(offset)};
      return success();
    }
    places[argument] = {toIndex(plan::Base::FirstBinding) + table.bindings.size(), 0};
    plan::BindingT &binding = *(bindings[argument] = &append(table.bindings));
    binding.type = getAttribute(complexAttrName) ? describeComplexType(argument, expressions)
                                                 : describeType(argument, expressions);
    binding.role = getAttribute(outputAttrName) ? plan::Role::Output : plan::Role::Input;
    binding.space = getSpace(argument);
    binding.alignment = getAlignment(argument);
    if (!binding.type)
      return emitError(argument.getLoc(), "the two parts of each complex number must lie together");
    if (binding.role == plan::Role::Input)
      expressions.noteInput(table.bindings.size() - 1, getShape(argument));
    if (getAttribute(unsignedAttrName))
      binding.type->element = plan::ElementType::U8;
    return success();
  }

  static LogicalResult rejectLeftover(Operation &op) {
    return op.emitError("a plan cannot hold '")
           << op.getName() << "' here; was the input compiled with --cg-pipeline?";
  }

  /// Puts a pool after the earlier ones of its base.
  void place(Value buffer, size_t base, Size &total) {
    places[buffer] = {base, total};
    total += roundUp(getSpanBytes(cast<MemRefType>(buffer.getType())), poolAlignment);
  }

  void addData(Value buffer, const std::optional<ConstantData> &data) {
    bool onHost = isHostBuffer(buffer.getType());
    uint64_t &total = onHost ? table.host_constants_size : table.device_constants_size;
    uint64_t offset = total, size = getSpanBytes(cast<MemRefType>(buffer.getType())).hint();
    places[buffer] = {toIndex(onHost ? plan::Base::HostConstants : plan::Base::DeviceConstants),
                      offset};
    total += llvm::alignTo(size, poolAlignment);
    if (data)
      result.constants.push_back({getSpace(buffer), offset, size, *data});
  }

  LogicalResult addValue(Value buffer, ElementsAttr value) {
    std::optional<ConstantData> data = ConstantData::get(value);
    addData(buffer, data);
    if (!data && needsWeights) {
      auto resource = dyn_cast<DenseResourceElementsAttr>(value);
      return emitError(buffer.getLoc(),
                       "the data of this constant is elided, missing or of the wrong size: '")
             << (resource ? resource.getRawHandle().getKey() : "") << "' of " << value.getType()
             << "; export the model with its weights to run it";
    }
    return success();
  }

  /// Bodies have their own copies of their caller's constants.
  LogicalResult addConstant(ConstantOp op) {
    auto [first, isNew] = constants.try_emplace({op.getValue(), op.getType()}, op);
    if (isNew)
      return addValue(op, op.getValue());
    places[op] = places.lookup(first->second);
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
            place(pool, toIndex(plan::Base::HostPool), hostPoolBytes);
          else
            place(pool, toIndex(plan::Base::DevicePool), devicePoolBytes);
          return success();
        })
        .Case<UploadOp, ReadBackOp>([&](auto transfer) {
          noteWrite(transfer.getTarget());
          return addStep(describeMove<plan::TransferT>(transfer));
        })
        .Case([&](DirectCallOp call) {
          for (BufferUse use : call.getBufferUses())
            if (use.writes())
              noteWrite(use.getBuffer());
          return addStep(describeCall(call));
        })
        .Case([&](SynchronizeOp) { return addStep(plan::SynchronizeT()); })
        .Case([&](RegionOpInterface region) { return addGraph(region); })
        .Default([&](Operation *) { return rejectLeftover(op); });
  }

  Place locate(Value buffer) {
    Footprint footprint(buffer);
    auto [base, offset] = places.at(footprint.root);
    return {base, offset + footprint.begin};
  }

  std::unique_ptr<plan::Buffer> describe(Value buffer) {
    auto [base, offset] = locate(buffer);
    return std::make_unique<plan::Buffer>(
        base, expressions.encode(offset),
        expressions.encode(getSpanBytes(cast<MemRefType>(buffer.getType()))));
  }

  template <typename Table, typename Op>
  Table describeMove(Op op) {
    Table move;
    move.source = describe(op.getSource());
    move.target = describe(op.getTarget());
    return move;
  }

  template <typename Op>
  plan::ForeignT describeCall(Op op) {
    plan::ForeignT call;
    call.number = op.getNumber();
    call.callee = op.getCallee();
    call.location = describeLocation(op.getLoc());
    for (size_t i : llvm::seq(op.getPasses() ? op.getPasses()->size() : op.getBuffers().size()))
      call.operands.push_back(
          *describe(op.getBuffers()[op.getPasses() ? (*op.getPasses())[i] : i]));
    return call;
  }

  void noteWrite(Value buffer) {
    Value root = Footprint(buffer).root;
    written.insert(root);
    if (plan::BindingT *binding = bindings.lookup(root);
        binding && binding->role == plan::Role::Input)
      binding->role = plan::Role::Mutated;
  }

  LogicalResult addGraph(RegionOpInterface region) {
    plan::GraphT graph;
    if (failed(describeGraph(region, graph)))
      return failure();
    return graph.nodes.empty() ? success() : addStep(std::move(graph));
  }

  LogicalResult describeGraph(RegionOpInterface region, plan::GraphT &graph) {
    for (Operation &op : region.getBlock().without_terminator()) {
      if (!isa<CommandOpInterface, SliceOp, ConstantOp>(op))
        return rejectLeftover(op);
      if (!isa<CommandOpInterface>(op) && failed(add(op)))
        return failure();
    }
    if (failed(checkRaces(region)))
      return failure();
    CommandGraph commands(region);
    nodeCount += commands.size();
    if (nodeCount > limits::planNodes)
      return region.emitError("the plan is too large: it has over ")
             << limits::planNodes << " nodes";
    graph.space = isa<HostOp>(region) ? plan::Space::Host : plan::Space::Device;
    for (unsigned number : llvm::seq(commands.size())) {
      CommandOpInterface command = commands[number];
      plan::NodeT &node = append(graph.nodes);
      node.location = describeLocation(command.getLoc());
      for (Value token : SetVector<Value>(llvm::from_range, command.getAfter()))
        node.after.emplace_back(commands.getNumber(token.getDefiningOp()),
                                depth == 0 && mayOverlap(token.getDefiningOp(), command)
                                    ? plan::EdgeKind::Programmatic
                                    : plan::EdgeKind::Completion);
      for (BufferUse use : command.getBufferUses()) {
        if (depth > 0 && isHostBuffer(use.getType()))
          return rejectInBody(*command);
        if (use.writes())
          noteWrite(use.getBuffer());
      }
      if (failed(describe(command, node.command)))
        return failure();
    }
    return success();
  }

  /// The body's arguments lie in the conditional's buffers, and its pools in the workspace.
  LogicalResult describeBody(ConditionalOp op, func::FuncOp body, plan::GraphT &graph) {
    for (auto [argument, buffer] : llvm::zip_equal(body.getArguments(), op.getBuffers())) {
      if (getNumElements(buffer) != 0 && getAlignment(buffer) < getAlignment(argument))
        return op.emitOpError("passes a buffer that is less aligned than argument ")
               << argument.getArgNumber();
      Place given = locate(buffer);
      places[argument] = given;
    }
    Place workspace = op.getWorkspace() ? locate(op.getWorkspace()) : Place();
    Size end = workspace.offset;
    Size limit = end + (op.getWorkspace() ? getSpanBytes(op.getWorkspace().getType()) : 0);
    for (Operation &step : body.front().without_terminator()) {
      auto pool = dyn_cast<PoolOp>(step);
      if (pool && isHostBuffer(pool.getType())) {
        // A pool on the host gets no place. The command that uses it is reported.
        places[pool] = {};
      } else if (pool) {
        place(pool, workspace.base, end);
        if (end.hint() > limit.hint() ||
            (op.getWorkspace() && getAlignment(op.getWorkspace()) < poolAlignment))
          return op.emitOpError(
              "needs a workspace for the pools of its bodies; run --cg-plan-pools");
      } else if (auto capture = dyn_cast<CaptureOp>(step); capture && graph.nodes.empty()) {
        if (failed(describeGraph(capture, graph)))
          return failure();
      } else if (failed(isa<SliceOp, ConstantOp, AllocOp>(step) ? add(step) : rejectInBody(step))) {
        return failure();
      }
    }
    return success();
  }

  LogicalResult describeConditional(ConditionalOp op, plan::CommandUnion &command) {
    llvm::SaveAndRestore outerDepth(depth, depth + 1);
    if (depth > limits::nesting)
      return op.emitError("branches and loops nest deeper than ") << limits::nesting;
    plan::ConditionalT conditional;
    conditional.condition = describe(op.getBuffers().front());
    for (auto name : op.getBodies().getAsRange<FlatSymbolRefAttr>())
      if (failed(describeBody(op, symbols.lookupNearestSymbolFrom<func::FuncOp>(op, name),
                              append(conditional.bodies))))
        return failure();
    command.Set(std::move(conditional));
    return success();
  }

  LogicalResult describe(Operation *op, plan::CommandUnion &command) {
    if (auto launch = dyn_cast<LaunchOp>(op))
      return describeLaunch(launch, command);
    if (auto conditional = dyn_cast<ConditionalOp>(op))
      return describeConditional(conditional, command);
    if (auto copy = dyn_cast<CopyOp>(op)) {
      command.Set(describeMove<plan::CopyT>(copy));
    } else if (auto foreign = dyn_cast<RecordedCallOp>(op)) {
      if (depth > 0)
        return rejectInBody(*op);
      command.Set(describeCall(foreign));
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
      library.routine = describeLibraryCall(call.getRoutine());
      library.workspace = call.getWorkspace() ? describe(call.getWorkspace()) : nullptr;
      SmallVector<Value> buffers(call.getInputs());
      llvm::append_range(buffers, call.getOutputs());
      library.output_count = call.getOutputs().size();
      for (Value buffer : buffers) {
        if (getNumElements(buffer) == 0 || !getElementType(getElementTypeOrSelf(buffer)))
          return call.emitOpError("cannot pass ") << buffer.getType() << " to a library";
        plan::OperandT &operand = append(library.operands);
        operand.buffer = describe(buffer);
        operand.type = describeType(buffer, expressions);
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
      if (auto bytes = binary->getAttrOfType<IntegerAttr>(sharedBytesAttrName))
        kernel.shared_bytes = bytes.getInt();
      auto maps = binary->getAttrOfType<DenseI32ArrayAttr>(tensorMapsAttrName);
      for (int64_t i = 0; maps && i + 2 < maps.size(); i += 3)
        kernel.tensor_maps.emplace_back(maps[i], maps[i + 1], maps[i + 2]);
      if (binary.getChip() && binary.getChip()->compare_numeric(table.chip) > 0)
        table.chip = *binary.getChip();
    }
    plan::LaunchT launch;
    launch.kernel = entry->second;
    launch.grid = describeExtent(*op.getGrid(), expressions);
    launch.block = describeExtent(asSizes(*op.getBlock()), expressions);
    launch.sizes = expressions.encode(op.getSizeArguments());
    for (BufferUse use : op.getBufferUses()) {
      plan::ArgumentT &argument = append(launch.arguments);
      argument.buffer = describe(use.getBuffer());
      argument.by_value = use.access == Access::Value;
    }
    command.Set(std::move(launch));
    return success();
  }

  func::FuncOp function;
  bool needsWeights;
  const Weights &weights;
  CompiledPlan result;
  plan::PlanT &table = result.table;
  Expressions expressions{table, function};
  Size devicePoolBytes, hostPoolBytes;
  SymbolTableCollection symbols;
  /// Of each argument, pool and constant.
  DenseMap<Value, Place> places;
  DenseMap<Operation *, uint32_t> kernels;
  llvm::MapVector<Value, plan::BindingT *> bindings;
  DenseMap<std::pair<Attribute, Type>, Value> constants;
  DenseSet<Value> written;
  size_t weightsBase = 0;
  int64_t nodeCount = 0;
  /// How many conditionals enclose the graph at hand. Bodies get no programmatic edges.
  unsigned depth = 0;
};

} // namespace

FailureOr<CompiledPlan> buildPlan(ModuleOp module, bool needsWeights, const Weights &weights) {
  auto functions = llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                          [](func::FuncOp f) { return f.isPublic(); });
  if (functions.size() != 1)
    return module.emitError("a plan needs one public function, and the input has ")
           << functions.size();
  return PlanBuilder(functions.front(), needsWeights, weights).build();
}

} // namespace cg
