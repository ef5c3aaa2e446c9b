// Runs the steps of a plan on a device.

#ifndef CG_LIB_RUNTIME_CORE_PROGRAM_H
#define CG_LIB_RUNTIME_CORE_PROGRAM_H

#include "Arenas.h"
#include "StaticPlan.h"

#include <set>

namespace cg::runtime {

/// One for each binding.
using Addresses = std::span<void *const>;

std::unique_ptr<Device> openHostDevice(bool checking, uint64_t seed);

/// A device, and what its programs share.
class Context {
public:
  explicit Context(std::unique_ptr<Device> device) : device(std::move(device)) {}

  /// While a module is watched, `reportFailedCheck` covers it. A failure outlasts the module.
  void watch(Module &module);
  void forget(Module &module);
  void reportFailedCheck();

  const std::unique_ptr<Device> device;
  Arenas arenas{*device};

private:
  std::mutex mutex;
  std::set<Module *> watched;
  std::exception_ptr unreported;
};

/// Where a call finds its file's weights and state, and what keeps those alive.
struct HeldMemory {
  std::byte *weights, *state;
  std::shared_ptr<void> owner;
};

class Program : public std::enable_shared_from_this<Program> {
public:
  Program(std::shared_ptr<const Plan> plan, std::shared_ptr<Context> context);
  ~Program();

  void launch(Sizes sizes, Addresses addresses, const HeldMemory &held, cg_stream stream);
  void wait(cg_stream stream);
  void tune();
  void enableAssertions();
  void setForeignHandler(const cg_foreign_handler &handler);
  void allowRecording(size_t call) { module->foreign.allowRecording(call); }
  void forgetRecordings();
  const Plan &getPlan() const { return *plan; }
  const Counters &getCounters() const { return module->counters; }

  std::atomic<bool> debugs = false;

private:
  /// What calls on one stream need for themselves.
  struct StreamState {
    explicit StreamState(const Program &program);

    StaticPlan plan;
    /// Those that all the members hold, if they agree.
    std::optional<std::vector<int64_t>> sizes;
    std::unique_ptr<SizedModule> module, hostModule;
    /// One for each step; null unless the step is a graph.
    std::vector<std::unique_ptr<GraphInstance>> graphs;
    Allocation hostPool;
    size_t hostPoolCapacity = 0;
    uint64_t lastUse = 0;
  };

  std::shared_ptr<StreamState> getState(Lane lane);
  /// Brings `state` to the sizes of a call, and checks its addresses.
  void prepare(StreamState &state, Sizes sizes, Addresses addresses);
  size_t getCapacity(size_t bytes) const;
  void requireNoLaunch(const char *action) const;
  void awaitPinnedBindings(Addresses addresses, cg_stream stream);
  /// Sets `hasWaited` before the host waits for the call's own work.
  void queue(Sizes sizes, Addresses addresses, const HeldMemory &held, cg_stream stream,
             bool &hasWaited);
  void runSteps(StreamState &state, Bases bases, cg_stream stream, bool &hasWaited);
  void requireCapturable() const;
  void addToCapture(Sizes sizes, Addresses addresses, const HeldMemory &held, cg_stream stream);
  std::vector<std::byte *> locate(std::byte *pool, std::byte *hostPool, Addresses addresses,
                                  const HeldMemory &held) const;
  void runNodeByNode(SizedModule &sized, const plan::GraphT &graph, Bases bases, cg_stream stream);

  std::shared_ptr<const Plan> plan;
  std::shared_ptr<Context> context;
  Device &device;
  /// Runs host graphs, if there are any.
  std::unique_ptr<Device> host;
  std::unique_ptr<Module> module, hostModule;
  Allocation constants;
  /// The bindings that the host reads or writes while a call is queued.
  std::vector<size_t> hostBindings;
  std::mutex mutex;
  std::map<Lane, std::shared_ptr<StreamState>> states;
  uint64_t clock = 0;
  bool isTuned = false, hasAssertions = false;
};

void checkType(std::string_view name, const cg_tensor_type &wanted, const cg_tensor_type &given);
/// Together, these throw unless tensors can stand for the bindings of a plan.
void checkTypes(Bindings bindings, std::span<const cg_tensor> tensors);
void checkAddresses(Bindings bindings, Addresses addresses);

} // namespace cg::runtime

#endif
