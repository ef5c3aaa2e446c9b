// Keeps executables of a plan's graph, and patches the nodes whose addresses change.

#include "CudaDevice.h"
#include "Graph/GraphBuilder.h"
#include "OpenCapture.h"
#include "Staging.h"

#include <deque>
#include <list>
#include <set>

namespace cg::runtime {
namespace {

/// PyTorch's allocator, like most, gives a loop the same few sets of addresses in turn. Each set
/// that recurs gets an executable of its own, since even one patch slows the next launch.
constexpr size_t maxExecutables = 8;
constexpr size_t rememberedSets = 16;
/// Recording a call takes as long as this many patches of a kernel.
constexpr size_t libraryCost = 16, foreignCost = 400;

/// A graph, instantiated, and what its nodes now hold.
struct Executable {
  OwnedGraph graph;
  Owned<CUgraphExec, &Driver::cuGraphExecDestroy> handle;
  std::vector<PlacedCommand> commands;
  std::vector<std::byte *> bases;
  std::vector<uint64_t> values;
  std::byte *slot = nullptr;
};

class CudaGraph : public GraphInstance {
public:
  CudaGraph(CudaModule &module, Nodes description)
      : module(module), description(description),
        users(toIndex(plan::Base::FirstBinding) + module.table.bindings.size()),
        patchCosts(users.size()) {
    for (const auto &node : description)
      walk(*node, [&](const plan::NodeT &each) { commands.push_back(&each.command); });
    for (size_t number = 0; number < commands.size(); ++number)
      noteUses(number);
    if (stagedBytes > 0)
      staging.emplace(module.device.context, stagedBytes);
  }

  void launch(Bases bases, cg_stream stream) override {
    ContextScope scope(module.device.context);
    launchStream = stream;
    stage(bases);
    // If an update fails halfway, the executable is lost with this list.
    std::list<Executable> chosen;
    if (auto nearest = choose(bases); nearest != executables.end())
      chosen.splice(chosen.begin(), executables, nearest);
    if (chosen.empty() || !patch(chosen.front(), bases)) {
      chosen.clear();
      chosen.push_back(build(bases));
    }
    Executable &executable = chosen.front();
    executable.bases.assign(bases.begin(), bases.end());
    executable.values.resize(values.size());
    std::ranges::transform(values, executable.values.begin(),
                           [&](const LiveValue &value) { return value.read(bases); });
    executable.slot = slot;
    executables.splice(executables.begin(), chosen);
    CG_CUDA(cuGraphLaunch, executable.handle.get(), static_cast<CUstream>(stream));
    if (staging)
      staging->markInUse(static_cast<CUstream>(stream));
  }

  void addToCapture(Bases bases, cg_stream stream) override {
    ContextScope scope(module.device.context);
    OpenCapture capture(static_cast<CUstream>(stream));
    GraphBuilder builder(module.device, capture.graph, capture.last);
    addGraph(builder, bases);
    capture.continueAfter(builder.getLeaves());
  }

private:
  /// A host value that a node holds a copy of.
  struct LiveValue {
    size_t node;
    const plan::Buffer *buffer;

    uint64_t read(Bases bases) const { return byValue(resolve(bases, *buffer), buffer->size()); }
  };

  void noteUses(size_t number) {
    auto note = [&](const std::unique_ptr<plan::Buffer> &buffer) {
      if (buffer && buffer->size() > 0) {
        users[buffer->base()].push_back(number);
        patchCosts[buffer->base()] += commands[number]->AsLibrary()   ? libraryCost
                                      : commands[number]->AsForeign() ? foreignCost
                                                                      : 1;
      }
    };
    const plan::CommandUnion &command = *commands[number];
    if (const plan::LaunchT *launch = command.AsLaunch()) {
      for (const auto &argument : launch->arguments) {
        if (argument->by_value)
          values.push_back({number, argument->buffer.get()});
        else
          note(argument->buffer);
      }
    } else if (const plan::LibraryT *library = command.AsLibrary()) {
      for (const auto &operand : library->operands)
        note(operand->buffer);
      note(std::make_unique<plan::Buffer>(module.getWorkspace(*library)));
    } else if (const plan::ForeignT *call = command.AsForeign()) {
      for (const plan::Buffer &operand : call->operands)
        note(std::make_unique<plan::Buffer>(operand));
    } else if (const plan::CopyT *copy = command.AsCopy()) {
      if (isStaged(module.table, *copy) && copy->source->size() > 0) {
        stagedOffsets[number] = stagedBytes;
        stagedBytes += (copy->source->size() + 15) / 16 * 16;
      } else {
        note(copy->source);
      }
      note(copy->target);
    } else if (const plan::ConditionalT *conditional = command.AsConditional()) {
      note(conditional->condition);
    } else {
      note(command.AsFill()->target);
    }
  }

  /// Saves the sources of staged copies.
  void stage(Bases bases) {
    slot = staging ? staging->acquire() : nullptr;
    for (auto [number, offset] : stagedOffsets) {
      const plan::Buffer &source = *commands[number]->AsCopy()->source;
      std::memcpy(slot + offset, resolve(bases, source), source.size());
    }
  }

  const std::byte *getStagedSource(size_t number) const {
    auto staged = stagedOffsets.find(number);
    return staged == stagedOffsets.end() ? nullptr : slot + staged->second;
  }

  bool hasChecks(const plan::NodeT &node) const {
    bool found = false;
    walk(node, [&](const plan::NodeT &each) {
      const plan::LaunchT *launch = each.command.AsLaunch();
      found |= launch && !module.table.kernels[launch->kernel]->checks.empty();
    });
    return found;
  }

  /// The assertion runs beside what follows the checks.
  void addGraph(GraphBuilder &builder, Bases bases) {
    std::vector<Predecessor> checking = addNodes(builder, description, bases);
    if (module.asserts && !checking.empty())
      builder.add(module.bindAssertion(), checking);
  }

  /// Gives the commands that have checks.
  std::vector<Predecessor> addNodes(GraphBuilder &builder, Nodes nodes, Bases bases) {
    std::vector<size_t> numbers;
    std::vector<Predecessor> checking;
    for (const auto &node : nodes) {
      std::vector<Predecessor> after;
      nodes.forEachEdge(*node, [&](size_t source, plan::EdgeKind kind) {
        after.push_back({numbers[source], kind == plan::EdgeKind::Programmatic});
      });
      size_t number = numbers.emplace_back(builder.placed.size());
      auto bind = [&](CUgraphConditionalHandle handle) {
        return module.bind(node->command, bases, launchStream, getStagedSource(number), handle);
      };
      if (const plan::ConditionalT *conditional = node->command.AsConditional())
        builder.addConditional(
            bind, after, module.takesTurns(*node), conditional->bodies.size(),
            [&](size_t body) { addNodes(builder, *conditional->bodies[body], bases); });
      else
        builder.add(bind(0), after, module.takesTurns(*node));
      if (hasChecks(*node))
        checking.push_back({number});
    }
    return checking;
  }

  Executable build(Bases bases) {
    Executable executable{module.device.createGraph()};
    GraphBuilder builder(module.device, executable.graph.get());
    addGraph(builder, bases);
    executable.commands = std::move(builder.placed);
    CUgraphExec instance = nullptr;
    CG_CUDA(cuGraphInstantiate, &instance, executable.graph.get(), 0);
    executable.handle = {instance, {module.device.context}};
    ++module.counters.instantiations;
    return executable;
  }

  size_t estimatePatches(const Executable &executable, Bases bases) const {
    size_t cost = 0;
    for (size_t base = 0; base < bases.size(); ++base)
      cost += bases[base] == executable.bases[base] ? 0 : patchCosts[base];
    return cost;
  }

  /// The executable to patch for these addresses, or none if they are to get a new one.
  std::list<Executable>::iterator choose(Bases bases) {
    // Calls in a cycle want the one that was used longest ago.
    for (auto each = executables.end(); each != executables.begin();)
      if (std::ranges::equal((--each)->bases, bases))
        return each;
    auto nearest = std::ranges::min_element(
        executables, {}, [&](const Executable &each) { return estimatePatches(each, bases); });
    // The addresses that moved may be used only by other graphs of the plan.
    if (nearest != executables.end() && estimatePatches(*nearest, bases) == 0)
      return nearest;
    std::vector<std::byte *> set(bases.begin(), bases.end());
    bool recurs = std::ranges::count(recentSets, set) > 0;
    if (!recurs) {
      recentSets.push_front(std::move(set));
      recentSets.resize(std::min(recentSets.size(), rememberedSets));
      return nearest;
    }
    return executables.size() < maxExecutables ? executables.end() : std::prev(executables.end());
  }

  bool patch(Executable &executable, Bases bases) {
    std::set<size_t> stale;
    for (size_t base = 0; base < bases.size(); ++base)
      if (bases[base] != executable.bases[base])
        stale.insert(users[base].begin(), users[base].end());
    for (size_t i = 0; i < values.size(); ++i)
      if (values[i].read(bases) != executable.values[i])
        stale.insert(values[i].node);
    for (auto [number, offset] : stagedOffsets)
      if (slot != executable.slot)
        stale.insert(number);
    return std::ranges::all_of(stale, [&](size_t number) {
      ++module.counters.patches;
      const PlacedCommand &placed = executable.commands[number];
      return placed.update(executable.handle.get(),
                           module.bind(*commands[number], bases, launchStream,
                                       getStagedSource(number), placed.handle.value_or(0)));
    });
  }

  CudaModule &module;
  Nodes description;
  /// All commands, those of a body after its conditional. Nodes are numbered in this order.
  std::vector<const plan::CommandUnion *> commands;
  /// For each base, the nodes that hold an address in it.
  std::vector<std::vector<size_t>> users;
  std::vector<size_t> patchCosts;
  std::vector<LiveValue> values;
  /// For each staged copy, where its source lies in a slot.
  std::map<size_t, size_t> stagedOffsets;
  size_t stagedBytes = 0;
  std::optional<StagingRing> staging;
  std::byte *slot = nullptr;
  cg_stream launchStream = nullptr;

  /// Both lists start with the most recently used.
  std::list<Executable> executables;
  std::deque<std::vector<std::byte *>> recentSets;
};

} // namespace

std::unique_ptr<GraphInstance> CudaModule::instantiate(Nodes nodes) {
  return std::make_unique<CudaGraph>(*this, nodes);
}

} // namespace cg::runtime
