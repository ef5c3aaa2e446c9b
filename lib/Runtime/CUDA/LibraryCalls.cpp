#include "LibraryCalls.h"
#include "Core/Attention.h"
#include "Core/Device.h"
#include "Core/Parallel.h"
#include "Core/Plugins.h"
#include "Graph/EmptyCall.h"

namespace cg::runtime {

/// For about this many shapes, a group's calls need no planning when they recur.
static constexpr size_t cachedCallsPerGroup = 32;

std::vector<const plan::NodeT *> getLibraryNodes(const plan::PlanT &table) {
  std::vector<const plan::NodeT *> nodes;
  walk(table, plan::Space::Device, [&](const plan::NodeT &node) {
    if (node.command.AsLibrary())
      nodes.push_back(&node);
  });
  return nodes;
}

/// Equal for calls that differ only in their addresses.
static std::string getSignature(const plan::LibraryT &node) {
  flatbuffers::FlatBufferBuilder builder;
  node.routine.Pack(builder);
  builder.PushElement(static_cast<uint8_t>(node.routine.type));
  builder.PushElement(node.output_count);
  builder.PushElement<uint64_t>(node.workspace ? node.workspace->size() : 0);
  for (const auto &operand : node.operands) {
    plan::TensorType::Pack(builder, operand->type.get());
    builder.PushElement(operand->alignment);
  }
  return {reinterpret_cast<const char *>(builder.GetCurrentBufferPointer()), builder.GetSize()};
}

LibraryCalls::LibraryCalls(Gpu &gpu, const plan::PlanT &table) : gpu(gpu) {
  std::map<std::string, size_t> numbers;
  for (const plan::NodeT *node : getLibraryNodes(table)) {
    const plan::LibraryT &library = *node->command.AsLibrary();
    auto [entry, isNew] = numbers.try_emplace(getSignature(library), groups.size());
    if (isNew)
      groups.push_back({entry->first, node, groupNumbers.size(), dependsOnSymbols(library)});
    groupNumbers.push_back(entry->second);
  }
}

static std::string describeFailureToLoad(cg_library library) {
  return checkLibrary(library) + " does not load";
}

/// Finding a plugin takes longer than planning a matmul, so each function is looked up once.
static library::Call *callPlugin(const library::Problem &problem, const plan::LibraryT &node) {
  if (const plan::MatmulT *matmul = node.routine.AsMatmul()) {
    static auto create = CG_PLUGIN_FUNCTION("libcg_cublas.so", library, cgCreateMatmul,
                                            describeFailureToLoad(CG_CUBLAS).c_str());
    return create(problem, {matmul->tf32});
  }
  if (const plan::ConvolutionT *conv = node.routine.AsConvolution()) {
    static auto create = CG_PLUGIN_FUNCTION("libcg_cudnn.so", library, cgCreateConvolution,
                                            describeFailureToLoad(CG_CUDNN).c_str());
    return create(problem, {conv->strides, conv->padding, conv->dilations, conv->tf32,
                            static_cast<library::Gradient>(conv->gradient), conv->unordered,
                            static_cast<library::Epilogue>(conv->epilogue)});
  }
  static auto create = CG_PLUGIN_FUNCTION("libcg_cudnn.so", library, cgCreateAttention,
                                          describeFailureToLoad(CG_CUDNN).c_str());
  return create(problem, describeAttention(node));
}

std::shared_ptr<library::Call> LibraryCalls::create(const Group &group,
                                                    const plan::LibraryT &sized) {
  library::Problem problem{gpu.ordinal,
                           gpu.architecture,
                           {},
                           sized.workspace ? sized.workspace->size() : 0,
                           group.varies};
  for (const auto &symbolic : group.node->command.AsLibrary()->operands) {
    const plan::TensorTypeT &type = *sized.operands[problem.operands.size()]->type;
    int element = static_cast<int>(type.element) - static_cast<int>(plan::ElementType::F16);
    problem.operands.push_back(
        {element < 0 ? library::Element::I64 : static_cast<library::Element>(element), type.shape,
         type.strides, symbolic->alignment, getVaryingDimensions(*symbolic->type)});
  }
  ContextScope scope(gpu.context);
  try {
    return createCall(gpu, problem, sized.output_count, [&] { return callPlugin(problem, sized); });
  } catch (const library::Failure &failure) {
    throw Error(CG_DEVICE_ERROR, group.node->location, ": ", failure.what());
  }
}

void LibraryCalls::load(Group &group) {
  const plan::LibraryT &library = *group.node->command.AsLibrary();
  if (group.varies)
    checkLibrary(library.routine.AsMatmul() ? CG_CUBLAS : CG_CUDNN);
  else
    group.call = create(group, library);
}

std::shared_ptr<library::Call> LibraryCalls::find(const Key &key) {
  std::scoped_lock lock(mutex);
  auto found = cache.find(key);
  if (found == cache.end())
    return nullptr;
  found->second.lastUse = ++clock;
  return found->second.call;
}

void LibraryCalls::remember(Key key, std::shared_ptr<library::Call> call) {
  std::scoped_lock lock(mutex);
  cache.insert_or_assign(std::move(key), Cached{std::move(call), ++clock});
  if (cache.size() > cachedCallsPerGroup * groups.size())
    cache.erase(std::ranges::min_element(cache, {},
                                         [](const auto &entry) { return entry.second.lastUse; }));
}

GroupCalls LibraryCalls::getCalls(std::span<const plan::NodeT *const> nodes) {
  GroupCalls calls(groups.size());
  std::vector<std::function<void()>> slowJobs;
  for (size_t number = 0; number < groups.size(); ++number) {
    const Group &group = groups[number];
    calls[number] = group.call;
    if (!group.varies)
      continue;
    const plan::LibraryT &sized = *nodes[group.position]->command.AsLibrary();
    Key key{static_cast<int64_t>(number),
            static_cast<int64_t>(sized.workspace ? sized.workspace->size() : 0)};
    for (const auto &operand : sized.operands)
      for (const std::vector<int64_t> *numbers : {&operand->type->shape, &operand->type->strides})
        key.insert(key.end(), numbers->begin(), numbers->end());
    calls[number] = find(key);
    if (calls[number])
      continue;
    auto job = [&, number, key] { remember(key, calls[number] = create(group, sized)); };
    // Planning a matmul takes less time than starting a thread.
    if (sized.routine.AsMatmul())
      job();
    else
      slowJobs.emplace_back(job);
  }
  if (!slowJobs.empty())
    runInParallel(slowJobs);
  return calls;
}

} // namespace cg::runtime
