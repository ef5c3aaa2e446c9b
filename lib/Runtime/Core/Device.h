// What the core asks of a device.

#ifndef CG_LIB_RUNTIME_CORE_DEVICE_H
#define CG_LIB_RUNTIME_CORE_DEVICE_H

#include "ForeignCalls.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

namespace cg::runtime {

struct Counters {
  std::atomic<uint64_t> launches, instantiations, patches;
};

/// The nodes of a graph, or a run of them that is launched after those before it.
struct Nodes : std::span<const std::unique_ptr<plan::NodeT>> {
  Nodes(const plan::GraphT &graph) : span(graph.nodes) {}
  Nodes(const plan::GraphT &graph, size_t first, size_t end)
      : span(span(graph.nodes).subspan(first, end - first)), first(first) {}

  /// Visits the edges into `node` from others of these nodes, with their sources' positions here.
  template <typename Visit>
  void forEachEdge(const plan::NodeT &node, const Visit &visit) const {
    for (plan::Edge edge : node.after)
      if (edge.source() >= first)
        visit(edge.source() - first, edge.kind());
  }

  size_t first = 0;
};

/// One graph of a plan, ready to launch on one stream. One thread at a time uses it.
class GraphInstance {
public:
  virtual ~GraphInstance() = default;
  virtual void launch(Bases bases, cg_stream stream) = 0;
  /// Adds the nodes to the graph that `stream` is captured into.
  virtual void addToCapture(Bases /*bases*/, cg_stream /*stream*/) {}
};

/// A module, with what its device needs for the sizes that one static plan holds. One thread at a
/// time uses it and its instances.
class SizedModule {
public:
  virtual ~SizedModule() = default;

  /// `nodes` are those of the static plan. The instance follows that to each later size.
  virtual std::unique_ptr<GraphInstance> instantiate(Nodes nodes) = 0;
  /// Must follow each change of the static plan, and precede the first launch.
  virtual void resize(Sizes /*sizes*/) {}
  /// The plan's pool, and whatever the device needs after it.
  virtual size_t getScratchBytes() const = 0;
};

/// The kernels of a plan on a device, with the status words of their checks.
class Module {
public:
  explicit Module(const plan::PlanT &table)
      : table(table), firstWords(getFirstWords(table)), wordCount(firstWords.back()) {}
  virtual ~Module() = default;

  /// `sized` is the table of a `StaticPlan`, and outlives the result.
  virtual std::unique_ptr<SizedModule> follow(const plan::PlanT &sized) = 0;

  /// Selects the fastest algorithm for each large library call whose sizes do not vary.
  virtual void tune() {}

  /// See `cg_program_enable_assertions`.
  virtual void enableAssertions() {}

  bool hasChecks() const { return wordCount > 0; }

  bool hasFailedCheck() const {
    return std::any_of(words, words + wordCount,
                       [](uint32_t &word) { return std::atomic_ref(word).load(); });
  }

  /// Throws for the first check that has failed. Clears them all, unless a queued assertion has
  /// yet to see them.
  void reportFailedCheck() {
    if (!hasFailedCheck())
      return;
    const std::string *first = nullptr;
    uint32_t *word = words;
    for (const auto &kernel : table.kernels)
      for (const std::string &message : kernel->checks) {
        std::atomic_ref status(*word++);
        if ((asserts ? status.load() : status.exchange(0)) != 0 && !first)
          first = &message;
      }
    if (first)
      throw Error(CG_CHECK_FAILED, *first);
  }

  /// The last argument of a kernel that has checks.
  uint32_t *getStatusWords(uint32_t kernel) const { return words + firstWords[kernel]; }

  std::span<uint32_t> getWatchedWords(const plan::ConditionalT &loop) const {
    auto [begin, end] = plan::getWatchedWords(firstWords, loop);
    return {words + begin, end - begin};
  }

  const plan::PlanT &table;
  const std::vector<size_t> firstWords;
  Counters counters{};
  ForeignCalls foreign{table};
  /// Whether a failed check ends in a device-side assertion.
  bool asserts = false;

protected:
  /// Zeroed memory for `wordCount` words, which both the device and the host can reach.
  uint32_t *words = nullptr;
  const size_t wordCount;
};

class Device {
public:
  virtual ~Device() = default;

  /// Loads the kernels that the graphs in `space` launch.
  virtual std::unique_ptr<Module> load(const plan::PlanT &table, plan::Space space) = 0;

  /// Memory aligned to 256 bytes.
  virtual void *allocate(size_t size, cg_stream stream) = 0;
  virtual void release(void *memory) = 0;
  virtual void upload(void *target, const void *source, size_t size, cg_stream stream) = 0;
  /// Into memory that was allocated for the default stream.
  virtual void uploadAndWait(void *target, plan::Bytes source) {
    upload(target, source.data(), source.size(), nullptr);
    synchronize(nullptr);
  }
  virtual void readBack(void *target, const void *source, size_t size, cg_stream stream) = 0;
  virtual void synchronize(cg_stream stream) = 0;
  virtual void synchronizeAll() = 0;
  /// Whether the device may read and write this host memory while the host runs on.
  virtual bool isPinned(const void * /*memory*/) { return false; }
  /// After a failure that none of the caller's work can have caused: throws if the GPU has faulted.
  virtual void reportEarlierFault() {}
  /// A number that no other stream has or will have, or none if `stream` is being captured.
  virtual std::optional<uint64_t> identify(cg_stream stream) = 0;
  /// Keeps `owner`, and gives `size` bytes, for the graph that `stream` is captured into. The
  /// memory must be held until the nodes that use it are added.
  virtual std::shared_ptr<void>
  joinCapture(cg_stream /*stream*/, const std::shared_ptr<void> & /*owner*/, size_t /*size*/) {
    return nullptr;
  }

  virtual cg_stream createRecordingStream() {
    throw Error(CG_INVALID_ARGUMENT, "the host device records nothing");
  }
  /// See `cg_device_record`.
  virtual std::unique_ptr<cg_recording> recordForeign(cg_stream /*stream*/,
                                                      const std::function<void()> & /*enqueue*/) {
    throw Error(CG_INVALID_ARGUMENT, "the host device records nothing");
  }

  std::string chip;
  int multiprocessors = 0;
  /// Whether device memory is host memory.
  bool isHost = false;
  /// Whether scratch memory and outputs are to be poisoned before each call.
  bool poisons = false;
};

/// Memory of a device, released with its owner.
struct Release {
  Device *device;
  void operator()(std::byte *memory) const {
    runOrWarn([&] { device->release(memory); });
  }
};
using Allocation = std::unique_ptr<std::byte, Release>;

inline Allocation allocate(Device &device, size_t size, cg_stream stream) {
  return {size == 0 ? nullptr : static_cast<std::byte *>(device.allocate(size, stream)), {&device}};
}

/// The copy is ready for any stream.
inline Allocation allocateCopy(Device &device, plan::Bytes bytes) {
  Allocation copy = allocate(device, bytes.size(), nullptr);
  if (copy)
    device.uploadAndWait(copy.get(), bytes);
  return copy;
}

/// Describes the copy that cg would use. Throws if there is none, or it is too old.
std::string checkLibrary(cg_library library);

/// Lets go of what callers' graphs kept until they were destroyed.
void releaseRetired();

std::unique_ptr<Device> openCudaDevice(int ordinal, const cg_allocator *allocator);

/// The host device is a library of its own, since it holds part of LLVM.
extern "C" CG_API Device *cgOpenHostDevice(bool checking, uint64_t seed);

} // namespace cg::runtime

#endif
