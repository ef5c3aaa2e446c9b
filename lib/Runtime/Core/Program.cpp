#include "Program.h"
#include "PiecewiseGraph.h"
#include "Plugins.h"
#include "Snapshot.h"

#include <algorithm>

namespace cg::runtime {

std::unique_ptr<Device> openHostDevice(bool checking, uint64_t seed) {
  auto open = CG_PLUGIN_FUNCTION("libcg_host.so", runtime, cgOpenHostDevice,
                                 "the host device is not installed");
  return std::unique_ptr<Device>(open(checking, seed));
}

void Context::watch(Module &module) {
  std::scoped_lock lock(mutex);
  if (module.hasChecks())
    watched.insert(&module);
}

void Context::forget(Module &module) {
  std::scoped_lock lock(mutex);
  watched.erase(&module);
  try {
    module.reportFailedCheck();
  } catch (const Error &) {
    unreported = std::current_exception();
  }
}

void Context::reportFailedCheck() {
  std::scoped_lock lock(mutex);
  if (unreported)
    std::rethrow_exception(std::exchange(unreported, nullptr));
  for (Module *module : watched)
    module->reportFailedCheck();
}

Program::Program(std::shared_ptr<const Plan> loaded, std::shared_ptr<Context> shared)
    : plan(std::move(loaded)), context(std::move(shared)), device(*context->device),
      module(device.load(plan->table, plan::Space::Device)) {
  bool hasHostGraphs = std::ranges::any_of(plan->table.steps, [](const auto &step) {
    return step->action.AsGraph() && step->action.AsGraph()->space == plan::Space::Host;
  });
  if (hasHostGraphs || plan->table.host_pool_size > 0) {
    host = openHostDevice(/*checking=*/false, 0);
    hostModule = host->load(plan->table, plan::Space::Host);
  }
  if (!device.isHost && !plan->table.has_state)
    constants = allocateCopy(device, plan->deviceConstants);
  for (size_t number = 0; number < plan->info.binding_count; ++number)
    if (const cg_binding &binding = plan->info.bindings[number];
        binding.on_host && binding.size > 0)
      hostBindings.push_back(number);
  context->watch(*module);
}

Program::~Program() {
  // The arenas may be as large as they are for this program alone. The next call sizes them anew.
  runOrWarn([&] { context->arenas.releaseIdle(); });
  context->forget(*module);
}

void Program::requireNoLaunch(const char *action) const {
  if (!states.empty())
    throw Error(CG_INVALID_ARGUMENT, "a program can ", action, " only before its first launch");
}

void Program::tune() {
  std::scoped_lock lock(mutex);
  if (isTuned)
    return;
  requireNoLaunch("be tuned");
  module->tune();
  isTuned = true;
}

void Program::enableAssertions() {
  std::scoped_lock lock(mutex);
  if (hasAssertions)
    return;
  requireNoLaunch("be given assertions");
  module->enableAssertions();
  hasAssertions = true;
}

void Program::setForeignHandler(const cg_foreign_handler &handler) {
  std::scoped_lock lock(mutex);
  requireNoLaunch("be given a foreign handler");
  module->foreign.handler = handler;
}

void Program::forgetRecordings() {
  module->foreign.forbidRecording();
  device.synchronizeAll();
  // Releasing memory may call the caller's allocator, which must not happen under the lock.
  decltype(states) dropped;
  std::scoped_lock lock(mutex);
  dropped.swap(states);
}

Program::StreamState::StreamState(const Program &program)
    : plan(*program.plan), module(program.module->follow(plan.table)),
      hostModule(program.hostModule ? program.hostModule->follow(plan.table) : nullptr) {
  for (const auto &step : plan.table.steps) {
    const plan::GraphT *graph = step->action.AsGraph();
    if (!graph)
      graphs.emplace_back();
    else if (graph->space == plan::Space::Host)
      graphs.push_back(hostModule->instantiate(*graph));
    else if (program.device.isHost || program.module->foreign.empty())
      graphs.push_back(module->instantiate(*graph));
    else
      graphs.push_back(std::make_unique<PiecewiseGraph>(*program.module, *module, *graph));
  }
}

std::shared_ptr<Program::StreamState> Program::getState(Lane lane) {
  // CUDA does not tell when a stream is destroyed, so the graphs of old streams age out.
  constexpr size_t maxStreams = 128;
  std::scoped_lock lock(mutex);
  auto found = states.find(lane);
  if (found == states.end()) {
    if (states.size() == maxStreams) {
      device.synchronizeAll();
      states.erase(std::ranges::min_element(
          states, {}, [](const auto &entry) { return entry.second->lastUse; }));
    }
    found = states.emplace(lane, std::make_shared<StreamState>(*this)).first;
  }
  found->second->lastUse = ++clock;
  return found->second;
}

size_t Program::getCapacity(size_t bytes) const {
  return plan->isSymbolic() ? roundUpCapacity(bytes) : bytes;
}

void Program::prepare(StreamState &state, Sizes sizes, Addresses addresses) {
  if (!state.sizes || !std::ranges::equal(*state.sizes, sizes)) {
    state.sizes.reset();
    state.plan.resize(sizes);
    state.module->resize(sizes);
    if (size_t bytes = state.plan.table.host_pool_size; bytes > state.hostPoolCapacity) {
      state.hostPool = allocate(*host, getCapacity(bytes), nullptr);
      state.hostPoolCapacity = getCapacity(bytes);
    }
    state.sizes.emplace(sizes.begin(), sizes.end());
  }
  checkAddresses(state.plan.bindings, addresses);
}

/// All ones is a NaN in every floating-point type, and -1 as an index.
static void poison(const StaticPlan &plan, Bases bases) {
  auto fill = [&](size_t base, size_t size) { std::fill_n(bases[base], size, std::byte{0xff}); };
  fill(toIndex(plan::Base::DevicePool), plan.table.device_pool_size);
  fill(toIndex(plan::Base::HostPool), plan.table.host_pool_size);
  for (size_t number = 0; number < plan.bindings.size(); ++number) {
    const cg_binding &binding = plan.bindings[number];
    size_t dense = getElementSize(static_cast<plan::ElementType>(binding.type.element));
    for (int64_t size : std::span(binding.type.shape, binding.type.rank))
      dense *= size;
    // The gaps in a strided output belong to the caller, so only dense outputs are poisoned.
    if (binding.role == CG_OUTPUT && binding.size == dense)
      fill(toIndex(plan::Base::FirstBinding) + number, dense);
  }
}

void Program::launch(Sizes sizes, Addresses addresses, const HeldMemory &held, cg_stream stream) {
  module->foreign.requireHandler();
  bool hasWaited = false;
  try {
    queue(sizes, addresses, held, stream, hasWaited);
  } catch (const std::exception &) {
    // After an assertion CUDA knows only that one has failed, and the status words tell which.
    if (module->asserts)
      module->reportFailedCheck();
    if (!hasWaited)
      device.reportEarlierFault();
    throw;
  }
}

void Program::runNodeByNode(SizedModule &sized, const plan::GraphT &graph, Bases bases,
                            cg_stream stream) {
  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    const plan::NodeT &node = *graph.nodes[number];
    const plan::ForeignT *call = node.command.AsForeign();
    std::unique_ptr<GraphInstance> instance =
        call ? nullptr : sized.instantiate({graph, number, number + 1});
    try {
      if (call)
        module->foreign.run(*call, bases, stream);
      else
        instance->launch(bases, stream);
      wait(stream);
    } catch (const Error &error) {
      throw Error(error.status, node.location, ": node ", number, " (",
                  getTitle(plan->table, node.command), ") failed: ", error.what());
    }
  }
}

std::vector<std::byte *> Program::locate(std::byte *pool, std::byte *hostPool, Addresses addresses,
                                         const HeldMemory &held) const {
  std::byte *ownConstants = constants ? constants.get() : asReadOnlyBase(plan->deviceConstants);
  std::vector<std::byte *> bases;
  bases.reserve(getStateBase(plan->table) + 1);
  bases.assign({pool, hostPool, plan->table.has_state ? held.state : ownConstants,
                asReadOnlyBase(plan->hostConstants)});
  for (void *address : addresses)
    bases.push_back(static_cast<std::byte *>(address));
  bases.insert(bases.end(), {held.weights, held.state});
  return bases;
}

void Program::requireCapturable() const {
  auto refuse = [](const std::string &location, const char *reason) {
    return Error(
        CG_INVALID_ARGUMENT, location, location.empty() ? "" : ": ",
        "this call copies between the host and the device, so it cannot join a stream's capture: ",
        reason);
  };
  for (const auto &step : plan->table.steps) {
    const plan::TransferT *transfer = step->action.AsTransfer();
    if (step->action.AsSynchronize() ||
        (transfer && getSpace(plan->table, *transfer->target) == plan::Space::Host))
      throw refuse("",
                   "the host would wait for work that has not run. Keep the values on the device");
    const char *frozen = "a replay would not read the host's tensor again. Move that to the device "
                         "before the capture";
    if (transfer)
      throw refuse("", frozen);
    if (const plan::GraphT *graph = step->action.AsGraph())
      for (const auto &node : graph->nodes)
        if (node->command.AsCopy() && isStaged(plan->table, *node->command.AsCopy()))
          throw refuse(node->location, frozen);
  }
}

/// Host work runs now, and host values keep what they hold now, as in any captured program.
void Program::addToCapture(Sizes sizes, Addresses addresses, const HeldMemory &held,
                           cg_stream stream) {
  // The state owns the library calls for these sizes, whose kernels the graph will run.
  struct Owner {
    std::shared_ptr<void> held;
    std::shared_ptr<Program> program;
    StreamState state{*program};
  };
  requireCapturable();
  auto owner = std::make_shared<Owner>(held.owner, shared_from_this());
  StreamState &state = owner->state;
  prepare(state, sizes, addresses);
  std::shared_ptr<void> pool = device.joinCapture(stream, owner, state.module->getScratchBytes());
  std::vector<std::byte *> bases =
      locate(static_cast<std::byte *>(pool.get()), state.hostPool.get(), addresses, held);
  for (size_t number = 0; number < state.graphs.size(); ++number) {
    const plan::ActionUnion &action = state.plan.table.steps[number]->action;
    if (const plan::ForeignT *call = action.AsForeign())
      module->foreign.run(*call, bases, stream);
    else if (action.AsGraph()->space == plan::Space::Host)
      state.graphs[number]->launch(bases, stream);
    else
      state.graphs[number]->addToCapture(bases, stream);
  }
}

/// The host is about to use these bindings, and a queued copy may still write or read one.
void Program::awaitPinnedBindings(Addresses addresses, cg_stream stream) {
  if (std::ranges::any_of(hostBindings,
                          [&](size_t number) { return device.isPinned(addresses[number]); }))
    device.synchronize(stream);
}

void Program::queue(Sizes sizes, Addresses addresses, const HeldMemory &held, cg_stream stream,
                    bool &hasWaited) {
  std::optional<uint64_t> streamId = device.identify(stream);
  if (!streamId)
    return addToCapture(sizes, addresses, held, stream);
  if (debugs)
    device.synchronizeAll();
  Arenas::Lease arena(context->arenas, *streamId, /*standsApart=*/!module->foreign.empty());
  std::shared_ptr<StreamState> state = getState(arena.lane);
  prepare(*state, sizes, addresses);
  awaitPinnedBindings(addresses, stream);
  std::byte *pool = arena.reserve(getCapacity(state->module->getScratchBytes()), stream);
  std::vector<std::byte *> bases = locate(pool, state->hostPool.get(), addresses, held);
  if (device.poisons)
    poison(state->plan, bases);

  Snapshot snapshot;
  if (module->hasChecks() && (device.isHost || hostModule))
    snapshot = Snapshot(*plan, state->plan.bindings, bases, device.isHost);
  try {
    runSteps(*state, bases, stream, hasWaited);
  } catch (const Error &error) {
    // A foreign call that fails keeps the updates before it, as in eager.
    if (error.status != CG_FOREIGN_ERROR)
      snapshot.restore();
    throw;
  }
  if (device.isHost && module->hasFailedCheck())
    snapshot.restore();
}

void Program::runSteps(StreamState &state, Bases bases, cg_stream stream, bool &hasWaited) {
  const plan::PlanT &table = state.plan.table;
  bool isStepwise = debugs;
  for (size_t number = 0; number < table.steps.size(); ++number) {
    const plan::ActionUnion &action = table.steps[number]->action;
    const plan::TransferT *transfer = action.AsTransfer();
    const plan::GraphT *graph = action.AsGraph();
    hasWaited |= isStepwise || !module->foreign.empty() || (!graph && number > 0);
    if (graph && graph->space == plan::Space::Host) {
      state.graphs[number]->launch(bases, stream);
      hostModule->reportFailedCheck();
    } else if (graph) {
      if (isStepwise)
        runNodeByNode(*state.module, *graph, bases, stream);
      else
        state.graphs[number]->launch(bases, stream);
      ++module->counters.launches;
    } else if (const plan::ForeignT *call = action.AsForeign()) {
      module->reportFailedCheck();
      module->foreign.run(*call, bases, stream);
    } else if (!transfer) {
      wait(stream);
    } else if (getSpace(table, *transfer->source) == plan::Space::Host) {
      device.upload(resolve(bases, *transfer->target), resolve(bases, *transfer->source),
                    transfer->source->size(), stream);
    } else {
      device.readBack(resolve(bases, *transfer->target), resolve(bases, *transfer->source),
                      transfer->source->size(), stream);
      module->reportFailedCheck();
    }
  }
}

void Program::wait(cg_stream stream) {
  try {
    device.synchronize(stream);
  } catch (const Error &) {
    module->reportFailedCheck();
    throw;
  }
  module->reportFailedCheck();
}

} // namespace cg::runtime
