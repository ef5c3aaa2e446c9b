// Runs plans on the CPU, one node at a time.

#include "Core/Device.h"
#include "Image.h"
#include "LibraryCalls.h"

#include <random>

namespace cg::runtime {
namespace {

class HostModule : public Module {
public:
  HostModule(const plan::PlanT &table, plan::Space space, std::optional<uint64_t> seed)
      : Module(table), seed(seed), images(table.kernels.size()), status(wordCount) {
    words = status.data();
    walk(table, space, [&](const plan::NodeT &node) {
      if (const plan::LaunchT *launch = node.command.AsLaunch();
          launch && !images[launch->kernel].start)
        images[launch->kernel] = loadImage(*table.kernels[launch->kernel]);
    });
  }

  std::unique_ptr<SizedModule> follow(const plan::PlanT &sized) override;

  void run(const plan::CommandUnion &command, Bases bases) const {
    if (const plan::LaunchT *launch = command.AsLaunch()) {
      run(*launch, bases);
    } else if (const plan::LibraryT *library = command.AsLibrary()) {
      runLibraryCall(*library, bases);
    } else if (const plan::ForeignT *call = command.AsForeign()) {
      foreign.run(*call, bases, nullptr);
    } else if (const plan::CopyT *copy = command.AsCopy()) {
      std::copy_n(resolve(bases, *copy->source), copy->source->size(),
                  resolve(bases, *copy->target));
    } else if (const plan::FillT *fill = command.AsFill()) {
      for (size_t offset = 0; offset < fill->target->size(); offset += fill->pattern_size)
        std::memcpy(resolve(bases, *fill->target) + offset, &fill->pattern, fill->pattern_size);
    }
  }

  /// Present in the checking mode.
  const std::optional<uint64_t> seed;

private:
  void run(const plan::LaunchT &launch, Bases bases) const {
    // The kernel gets a pointer to the value of each of its parameters.
    std::vector<void *> addresses, arguments;
    addresses.reserve(launch.arguments.size());
    for (const auto &argument : launch.arguments) {
      void *&address = addresses.emplace_back(resolve(bases, *argument->buffer));
      arguments.push_back(argument->by_value ? address : static_cast<void *>(&address));
    }
    std::vector<int64_t> sizes = launch.sizes;
    for (int64_t &size : sizes)
      arguments.push_back(&size);
    uint32_t *statusWords = getStatusWords(launch.kernel);
    arguments.push_back(static_cast<void *>(&statusWords));
    std::vector<host::TensorMap> maps;
    for (const plan::TensorMap &map : table.kernels[launch.kernel]->tensor_maps) {
      const int64_t *own = &sizes[map.first_size() - addresses.size()];
      maps.push_back({static_cast<const char *>(addresses[map.argument()]) + own[0],
                      {own[1], own[2], own[3]},
                      {own[4], own[5]},
                      map.tile_rows()});
    }
    for (host::TensorMap &map : maps)
      arguments.push_back(&map);
    runGrid(images[launch.kernel], *launch.grid, *launch.block, arguments.data());
  }

  std::vector<Image> images;
  std::vector<uint32_t> status;
};

class HostGraph : public GraphInstance {
public:
  HostGraph(HostModule &module, Nodes description)
      : module(module), description(description), random(module.seed.value_or(0)) {
    ++module.counters.instantiations;
  }

  void launch(Bases bases, cg_stream /*stream*/) override { run(description, bases); }

private:
  void run(Nodes nodes, Bases bases) {
    for (size_t number : getOrder(nodes)) {
      const plan::NodeT &node = *nodes[number];
      if (const plan::ConditionalT *conditional = node.command.AsConditional()) {
        run(*conditional, bases);
        continue;
      }
      // Eager would have raised its error before it came to this call.
      if (node.command.AsForeign())
        module.reportFailedCheck();
      try {
        module.run(node.command, bases);
      } catch (const Error &error) {
        throw Error(error.status, node.location, ": ", error.what());
      }
    }
  }

  void run(const plan::ConditionalT &conditional, Bases bases) {
    auto holds = [&] { return *resolve(bases, *conditional.condition) != std::byte{0}; };
    if (!isLoop(conditional))
      return run(*conditional.bodies[holds() ? 0 : 1], bases);
    std::span<uint32_t> watched = module.getWatchedWords(conditional);
    while (holds() && std::ranges::none_of(watched, std::identity()))
      run(*conditional.bodies.front(), bases);
  }

  /// In the checking mode, any order that the edges allow. Otherwise program order.
  std::vector<size_t> getOrder(Nodes nodes) {
    size_t count = nodes.size();
    std::vector<size_t> order, ready, waiting(count);
    std::vector<std::vector<size_t>> successors(count);
    for (size_t number = 0; number < count; ++number) {
      nodes.forEachEdge(*nodes[number], [&](size_t source, plan::EdgeKind) {
        ++waiting[number];
        successors[source].push_back(number);
      });
      if (!module.seed)
        order.push_back(number);
      else if (waiting[number] == 0)
        ready.push_back(number);
    }
    while (!ready.empty()) {
      std::swap(ready[random() % ready.size()], ready.back());
      order.push_back(ready.back());
      ready.pop_back();
      for (size_t successor : successors[order.back()])
        if (--waiting[successor] == 0)
          ready.push_back(successor);
    }
    return order;
  }

  HostModule &module;
  Nodes description;
  std::mt19937_64 random;
};

/// The host needs nothing for new sizes: it reads each node as it runs it.
class SizedHostModule : public SizedModule {
public:
  SizedHostModule(HostModule &module, const plan::PlanT &table) : module(module), table(table) {}

  std::unique_ptr<GraphInstance> instantiate(Nodes nodes) override {
    return std::make_unique<HostGraph>(module, nodes);
  }
  size_t getScratchBytes() const override { return table.device_pool_size; }

private:
  HostModule &module;
  const plan::PlanT &table;
};

std::unique_ptr<SizedModule> HostModule::follow(const plan::PlanT &sized) {
  return std::make_unique<SizedHostModule>(*this, sized);
}

class HostDevice : public Device {
public:
  explicit HostDevice(std::optional<uint64_t> seed) : seed(seed) {
    isHost = true;
    poisons = seed.has_value();
  }

  std::unique_ptr<Module> load(const plan::PlanT &table, plan::Space space) override {
    return std::make_unique<HostModule>(table, space, seed);
  }
  void *allocate(size_t size, cg_stream /*stream*/) override {
    return ::operator new(size, alignment);
  }
  void release(void *memory) override { ::operator delete(memory, alignment); }
  void upload(void *target, const void *source, size_t size, cg_stream /*stream*/) override {
    std::copy_n(static_cast<const std::byte *>(source), size, static_cast<std::byte *>(target));
  }
  void readBack(void *target, const void *source, size_t size, cg_stream stream) override {
    upload(target, source, size, stream);
  }
  // A launch has finished when it returns.
  void synchronize(cg_stream /*stream*/) override {}
  void synchronizeAll() override {}
  std::optional<uint64_t> identify(cg_stream /*stream*/) override { return 0; }

private:
  static constexpr std::align_val_t alignment{256};
  std::optional<uint64_t> seed;
};

} // namespace

Device *cgOpenHostDevice(bool checking, uint64_t seed) {
  return new HostDevice(checking ? std::optional(seed) : std::nullopt);
}

} // namespace cg::runtime
