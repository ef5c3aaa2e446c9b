// Keeps executables of a plan's graph, and patches the nodes whose addresses or sizes change.

#include "Graph/GraphBuilder.h"
#include "Graph/KeptInFlight.h"
#include "NodeSizes.h"
#include "OpenCapture.h"
#include "Staging.h"

#include <deque>
#include <list>
#include <numeric>

namespace cg::runtime {
namespace {

/// PyTorch's allocator, like most, gives a loop the same few sets of addresses in turn. Each set
/// that recurs gets an executable of its own, since even one patch slows the next launch.
constexpr size_t maxStaticExecutables = 8;
/// With symbols, sizes recur too, and libraries give other sizes other forms.
constexpr size_t maxSymbolicExecutables = 32;
constexpr size_t rememberedSets = 16;
/// Recording a call takes as long as this many patches of a kernel.
constexpr size_t libraryCost = 16, foreignCost = 400;

/// A graph, instantiated, and what its nodes now hold.
struct Executable {
  std::shared_ptr<const NodeSizes> nodeSizes;
  OwnedGraph graph;
  Owned<CUgraphExec, &Driver::cuGraphExecDestroy> handle;
  std::vector<PlacedCommand> commands;
  std::vector<std::byte *> bases;
  std::vector<uint64_t> values;
  std::byte *slot = nullptr;
  /// Whether its addresses and sizes have come more than once.
  bool recurs = false;
};

/// The commands of one launch, by node. A call is recorded once, however many executables are
/// tried.
using BoundCommands = std::map<size_t, Command>;

class CudaGraph : public GraphInstance {
public:
  CudaGraph(SizedCudaModule &sized, Nodes description)
      : sized(sized), module(sized.module), description(description),
        maxExecutables(module.table.symbols.empty() ? maxStaticExecutables
                                                    : maxSymbolicExecutables),
        users(getStateBase(module.table) + 1), patchCosts(users.size()),
        staging(module.device.context), inFlight(module.device.context) {
    for (const auto &node : description)
      walk(*node, [&](const plan::NodeT &each) { nodes.push_back(&each); });
    for (size_t number = 0; number < nodes.size(); ++number)
      noteUses(number);
  }

  void launch(Bases bases, cg_stream stream) override {
    ContextScope scope(module.device.context);
    launchStream = stream;
    if (generation != sized.generation)
      followSizes();
    stage(bases);
    BoundCommands bound;
    auto [candidates, recurs] = listCandidates(bases);
    // If an update fails halfway, the executable is lost with this list.
    std::list<Executable> chosen;
    for (auto candidate : candidates) {
      std::vector<size_t> stale = findStale(*candidate, bases);
      if (!canPatch(*candidate, stale, bases, bound))
        continue;
      chosen.splice(chosen.begin(), executables, candidate);
      if (!patch(chosen.front(), stale, bases, bound))
        chosen.clear();
      break;
    }
    if (chosen.empty()) {
      chosen.push_back(build(bases, bound));
      if (executables.size() == maxExecutables)
        executables.pop_back();
    }
    Executable &executable = chosen.front();
    executable.nodeSizes = nodeSizes;
    executable.bases.assign(bases.begin(), bases.end());
    executable.values.resize(values.size());
    std::ranges::transform(values, executable.values.begin(),
                           [&](const LiveValue &value) { return value.read(bases); });
    executable.slot = slot;
    executable.recurs = recurs;
    executables.splice(executables.begin(), chosen);
    CG_CUDA(cuGraphLaunch, executable.handle.get(), static_cast<CUstream>(stream));
    if (slot)
      staging.markInUse(static_cast<CUstream>(stream));
  }

  void addToCapture(Bases bases, cg_stream stream) override {
    ContextScope scope(module.device.context);
    OpenCapture capture(static_cast<CUstream>(stream));
    GraphBuilder builder(module.device, capture.graph, capture.last);
    BoundCommands bound;
    addGraph(builder, bases, bound);
    capture.continueAfter(builder.getLeaves());
  }

private:
  /// A host value that a node holds a copy of.
  struct LiveValue {
    size_t node;
    const plan::Buffer *buffer;

    uint64_t read(Bases bases) const { return byValue(resolve(bases, *buffer), buffer->size()); }
  };

  /// The executables that may be patched for a call, best first.
  struct Candidates {
    std::vector<std::list<Executable>::iterator> list;
    /// Whether the call's addresses and sizes came before.
    bool recurs;
  };

  void noteUses(size_t number) {
    const plan::CommandUnion &command = nodes[number]->command;
    auto noteBase = [&](size_t base) {
      users[base].push_back(number);
      patchCosts[base] += command.AsLibrary() ? libraryCost : command.AsForeign() ? foreignCost : 1;
    };
    // With symbols, a buffer may be empty at one size alone.
    auto note = [&](const plan::Buffer &buffer) {
      if (buffer.size() > 0 || !module.table.symbols.empty())
        noteBase(buffer.base());
    };
    if (const plan::LaunchT *launch = command.AsLaunch()) {
      for (const auto &argument : launch->arguments) {
        if (argument->by_value)
          values.push_back({number, argument->buffer.get()});
        else
          note(*argument->buffer);
      }
    } else if (const plan::LibraryT *library = command.AsLibrary()) {
      for (const auto &operand : library->operands)
        note(*operand->buffer);
      if (library->workspace)
        note(*library->workspace);
    } else if (const plan::ForeignT *call = command.AsForeign()) {
      std::ranges::for_each(call->operands, note);
    } else if (const plan::CopyT *copy = command.AsCopy()) {
      if (isStaged(module.table, *copy))
        stagedOffsets[number] = 0;
      else
        note(*copy->source);
      note(*copy->target);
    } else if (const plan::ConditionalT *conditional = command.AsConditional()) {
      note(*conditional->condition);
    } else {
      note(*command.AsFill()->target);
    }
  }

  void followSizes() {
    if (nodeSizes)
      inFlight.keep(nodeSizes, static_cast<CUstream>(launchStream));
    stagedBytes = 0;
    for (auto &[number, offset] : stagedOffsets) {
      offset = stagedBytes;
      stagedBytes += (nodes[number]->command.AsCopy()->source->size() + 15) / 16 * 16;
    }
    spilling.clear();
    for (size_t number = 0; number < nodes.size(); ++number)
      if (const plan::LibraryT *library = nodes[number]->command.AsLibrary();
          library && sized.getCall(*library).spills())
        spilling.push_back(number);
    nodeSizes = std::make_shared<NodeSizes>(sized, nodes, stagedOffsets);
    generation = sized.generation;
  }

  /// Saves the sources of staged copies.
  void stage(Bases bases) {
    slot = stagedBytes > 0 ? staging.acquire(stagedBytes) : nullptr;
    for (auto [number, offset] : stagedOffsets) {
      const plan::Buffer &source = *nodes[number]->command.AsCopy()->source;
      std::copy_n(resolve(bases, source), source.size(), slot + offset);
    }
  }

  const std::byte *getStagedSource(size_t number) const {
    auto staged = stagedOffsets.find(number);
    return staged == stagedOffsets.end() ? nullptr : slot + staged->second;
  }

  Command &bind(size_t number, Bases bases, BoundCommands &bound) {
    auto found = bound.find(number);
    if (found != bound.end())
      return found->second;
    return bound
        .emplace(number,
                 sized.bind(nodes[number]->command, bases, launchStream, getStagedSource(number)))
        .first->second;
  }

  /// Records the matmuls among these nodes together. cuDNN's calls are not always chains.
  void bindMatmuls(std::span<const size_t> numbers, Bases bases, BoundCommands &bound) {
    std::vector<size_t> unbound;
    std::vector<const plan::LibraryT *> matmuls;
    for (size_t number : numbers)
      if (const plan::LibraryT *library = nodes[number]->command.AsLibrary();
          library && library->routine.AsMatmul() && !bound.contains(number)) {
        unbound.push_back(number);
        matmuls.push_back(library);
      }
    if (matmuls.empty())
      return;
    std::vector<Command> commands = sized.bindAll(matmuls, bases);
    for (size_t i = 0; i < commands.size(); ++i)
      bound.emplace(unbound[i], std::move(commands[i]));
  }

  Command bindSetter(size_t number, Bases bases, CUgraphConditionalHandle handle) {
    return sized.bind(nodes[number]->command, bases, launchStream, nullptr, handle);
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
  void addGraph(GraphBuilder &builder, Bases bases, BoundCommands &bound) {
    std::vector<size_t> all(nodes.size());
    std::iota(all.begin(), all.end(), 0);
    bindMatmuls(all, bases, bound);
    std::vector<Predecessor> checking = addNodes(builder, description, bases, bound);
    if (module.asserts && !checking.empty())
      builder.add(module.bindAssertion(), checking);
  }

  /// Gives the commands that have checks.
  std::vector<Predecessor> addNodes(GraphBuilder &builder, Nodes graph, Bases bases,
                                    BoundCommands &bound) {
    std::vector<size_t> numbers;
    std::vector<Predecessor> checking;
    for (const auto &node : graph) {
      std::vector<Predecessor> after;
      graph.forEachEdge(*node, [&](size_t source, plan::EdgeKind kind) {
        after.push_back({numbers[source], kind == plan::EdgeKind::Programmatic});
      });
      size_t number = numbers.emplace_back(builder.placed.size());
      if (const plan::ConditionalT *conditional = node->command.AsConditional())
        builder.addConditional(
            [&](CUgraphConditionalHandle handle) { return bindSetter(number, bases, handle); },
            after, sized.takesTurns(*node), conditional->bodies.size(),
            [&](size_t body) { addNodes(builder, *conditional->bodies[body], bases, bound); });
      else
        builder.add(std::move(bind(number, bases, bound)), after, sized.takesTurns(*node));
      if (hasChecks(*node))
        checking.push_back({number});
    }
    return checking;
  }

  Executable build(Bases bases, BoundCommands &bound) {
    Executable executable{.graph = module.device.createGraph()};
    GraphBuilder builder(module.device, executable.graph.get());
    addGraph(builder, bases, bound);
    executable.commands = std::move(builder.placed);
    CUgraphExec instance = nullptr;
    CG_CUDA(cuGraphInstantiate, &instance, executable.graph.get(), 0);
    executable.handle = {instance, {module.device.context}};
    ++module.counters.instantiations;
    return executable;
  }

  bool hasSizes(const Executable &executable) const {
    return executable.nodeSizes->sizes == nodeSizes->sizes;
  }

  size_t estimatePatches(Bases before, Bases bases) const {
    size_t cost = 0;
    for (size_t base = 0; base < bases.size(); ++base)
      cost += bases[base] == before[base] ? 0 : patchCosts[base];
    return cost;
  }

  /// Notes the call, and tells whether one of the last few was the same, or was much nearer to it
  /// than the `fewestPatches` of any executable. One address that never recurs, such as that of a
  /// loss which is kept, must not hide that all the others do.
  bool recalls(Bases bases, size_t fewestPatches) {
    constexpr size_t fewestSaved = 64;
    bool isNear = false;
    for (const auto &[addresses, sizes] : recentSets) {
      if (sizes != nodeSizes->sizes)
        continue;
      if (std::ranges::equal(addresses, bases))
        return true;
      isNear |= 4 * estimatePatches(addresses, bases) + fewestSaved <= fewestPatches;
    }
    recentSets.emplace_front(std::vector(bases.begin(), bases.end()), nodeSizes->sizes);
    recentSets.resize(std::min(recentSets.size(), rememberedSets));
    return isNear;
  }

  Candidates listCandidates(Bases bases) {
    // Calls in a cycle want the one that was used longest ago.
    auto exact =
        std::find_if(executables.rbegin(), executables.rend(), [&](const Executable &each) {
          return hasSizes(each) && std::ranges::equal(each.bases, bases);
        });
    if (exact != executables.rend())
      return {{std::prev(exact.base())}, /*recurs=*/true};
    // Sizes that come once must not take the executable of those that recur.
    using Rank = std::pair<int, size_t>;
    std::multimap<Rank, std::list<Executable>::iterator> ranked;
    for (auto each = executables.begin(); each != executables.end(); ++each)
      ranked.emplace(Rank(hasSizes(*each) ? 0
                          : each->recurs  ? 2
                                          : 1,
                          estimatePatches(each->bases, bases)),
                     each);
    // The addresses that moved may be used only by other graphs of the plan.
    if (!ranked.empty() && ranked.begin()->first == Rank(0, 0))
      return {{ranked.begin()->second}, /*recurs=*/true};
    bool isAlike = !ranked.empty() && ranked.begin()->first.first == 0;
    Candidates candidates{{}, recalls(bases, isAlike ? ranked.begin()->first.second : 0)};
    if (!candidates.recurs) {
      for (const auto &entry : ranked)
        candidates.list.push_back(entry.second);
    } else if (executables.size() == maxExecutables) {
      for (auto each = executables.end(); each != executables.begin();)
        candidates.list.push_back(--each);
    }
    return candidates;
  }

  /// The nodes that hold something else than this call needs.
  std::vector<size_t> findStale(const Executable &executable, Bases bases) const {
    std::vector<bool> isStale(nodes.size());
    std::vector<size_t> stale;
    auto add = [&](size_t number) {
      if (!isStale[number])
        stale.push_back(number);
      isStale[number] = true;
    };
    for (size_t base = 0; base < bases.size(); ++base)
      if (bases[base] != executable.bases[base])
        std::ranges::for_each(users[base], add);
    if (size_t pool = toIndex(plan::Base::DevicePool); bases[pool] != executable.bases[pool])
      std::ranges::for_each(spilling, add);
    for (size_t i = 0; i < values.size(); ++i)
      if (values[i].read(bases) != executable.values[i])
        add(values[i].node);
    for (auto [number, offset] : stagedOffsets)
      if (slot != executable.slot)
        add(number);
    for (size_t number = 0; executable.nodeSizes != nodeSizes && number < nodes.size(); ++number)
      if (nodeSizes->differsAt(number, *executable.nodeSizes))
        add(number);
    return stale;
  }

  bool canPatch(const Executable &executable, std::span<const size_t> stale, Bases bases,
                BoundCommands &bound) {
    bindMatmuls(stale, bases, bound);
    return std::ranges::all_of(stale, [&](size_t number) {
      const PlacedCommand &placed = executable.commands[number];
      return placed.handle ||
             placed.canBecome(bind(number, bases, bound), sized.takesTurns(*nodes[number]));
    });
  }

  bool patch(Executable &executable, std::span<const size_t> stale, Bases bases,
             BoundCommands &bound) {
    return std::ranges::all_of(stale, [&](size_t number) {
      ++module.counters.patches;
      const PlacedCommand &placed = executable.commands[number];
      if (!placed.handle)
        return placed.update(executable.handle.get(), bind(number, bases, bound));
      Command setter = bindSetter(number, bases, *placed.handle);
      return placed.update(executable.handle.get(), setter);
    });
  }

  SizedCudaModule &sized;
  CudaModule &module;
  Nodes description;
  const size_t maxExecutables;
  /// All nodes, those of a body after its conditional. They are numbered in this order.
  std::vector<const plan::NodeT *> nodes;
  /// For each base, the nodes that hold an address in it, besides those in the spill area.
  std::vector<std::vector<size_t>> users;
  std::vector<size_t> patchCosts;
  std::vector<LiveValue> values;

  /// These follow the sizes, as of this `generation` of the module.
  uint64_t generation = 0;
  std::shared_ptr<const NodeSizes> nodeSizes;
  /// The library calls that use the spill area.
  std::vector<size_t> spilling;
  /// For each staged copy, where its source lies in a slot.
  std::map<size_t, size_t> stagedOffsets;
  size_t stagedBytes = 0;

  StagingRing staging;
  std::byte *slot = nullptr;
  cg_stream launchStream = nullptr;
  KeptInFlight inFlight;

  /// Both lists start with the most recently used.
  std::list<Executable> executables;
  std::deque<std::pair<std::vector<std::byte *>, std::vector<int64_t>>> recentSets;
};

} // namespace

std::unique_ptr<GraphInstance> SizedCudaModule::instantiate(Nodes nodes) {
  return std::make_unique<CudaGraph>(*this, nodes);
}

} // namespace cg::runtime
