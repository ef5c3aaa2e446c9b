// Loads kernels, and has the libraries choose their algorithms.

#include "Core/Attention.h"
#include "Core/Parallel.h"
#include "Core/Plugins.h"
#include "CudaDevice.h"
#include "cg/Runtime/Progress.h"

#include <set>

namespace cg::runtime {

static std::shared_ptr<library::Call> createCall(const CudaDevice &device,
                                                 const plan::LibraryT &node) {
  library::Problem problem{
      device.ordinal, device.architecture, {}, node.workspace ? node.workspace->size() : 0};
  for (const auto &operand : node.operands) {
    int element =
        static_cast<int>(operand->type->element) - static_cast<int>(plan::ElementType::F16);
    problem.operands.push_back(
        {element < 0 ? library::Element::I64 : static_cast<library::Element>(element),
         operand->type->shape, operand->type->strides, operand->alignment});
  }
  std::string found =
      checkLibrary(node.routine.AsMatmul() ? CG_CUBLAS : CG_CUDNN) + " does not load";
  library::Call *call = nullptr;
  if (const plan::MatmulT *matmul = node.routine.AsMatmul())
    call = CG_PLUGIN_FUNCTION("libcg_cublas.so", library, cgCreateMatmul,
                              found.c_str())(problem, {matmul->tf32});
  else if (const plan::ConvolutionT *conv = node.routine.AsConvolution())
    call = CG_PLUGIN_FUNCTION("libcg_cudnn.so", library, cgCreateConvolution, found.c_str())(
        problem, {conv->strides, conv->padding, conv->dilations, conv->tf32,
                  static_cast<library::Gradient>(conv->gradient), conv->unordered});
  else
    call = CG_PLUGIN_FUNCTION("libcg_cudnn.so", library, cgCreateAttention,
                              found.c_str())(problem, describeAttention(node));
  return std::shared_ptr<library::Call>(call);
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

CudaModule::CudaModule(CudaDevice &device, const plan::PlanT &table)
    : Module(table), device(device), functions(table.kernels.size()), images(table.kernels.size()) {
  if (wordCount > 0) {
    void *memory = nullptr;
    CG_CUDA(cuMemHostAlloc, &memory, wordCount * sizeof(*words), CU_MEMHOSTALLOC_DEVICEMAP);
    statusMemory = {memory, {device.context}};
    words = static_cast<uint32_t *>(memory);
    std::fill_n(words, wordCount, 0);
  }
  std::set<uint32_t> kernels;
  walk(table, plan::Space::Device, [&](const plan::NodeT &node) {
    if (const plan::LaunchT *launch = node.command.AsLaunch())
      kernels.insert(launch->kernel);
    if (const plan::LibraryT *library = node.command.AsLibrary()) {
      equalCalls[getSignature(*library)].push_back(&node);
      calls[library] = nullptr;
    }
  });
  if (!kernels.empty())
    checkChip();

  std::vector<std::function<void()>> jobs;
  jobs.reserve(equalCalls.size() + kernels.size());
  Progress progress;
  auto add = [&](const auto &job) {
    jobs.emplace_back([&, job] {
      progress.count("loading kernel", jobs.size());
      job();
    });
  };
  for (const auto &entry : equalCalls)
    add([&] { addCall(entry.second); });
  for (uint32_t number : kernels)
    add([this, number] { addKernel(number); });
  runInParallel(jobs);
  noteNeeds();
}

void CudaModule::noteNeeds() {
  spillBytes = 0;
  for (const auto &[node, call] : calls) {
    spillBytes = std::max(spillBytes, call->spills() ? call->getWorkspaceBytes() : 0);
    runsCallsAlone |= call->mustRunAlone();
  }
}

plan::Buffer CudaModule::getWorkspace(const plan::LibraryT &library) const {
  if (spillBytes > 0 && calls.at(&library)->spills())
    return {toIndex(plan::Base::DevicePool), getSpillOffset(), spillBytes};
  return library.workspace ? *library.workspace : plan::Buffer();
}

bool CudaModule::takesTurns(const plan::NodeT &node) const {
  bool found = false;
  walk(node, [&](const plan::NodeT &each) {
    if (const plan::LibraryT *library = each.command.AsLibrary())
      found |= runsCallsAlone || (spillBytes > 0 && calls.at(library)->spills());
  });
  return found;
}

void CudaModule::checkChip() const {
  int needed = 0;
  std::istringstream(table.chip.substr(table.chip.find('_') + 1)) >> needed;
  if (needed > device.architecture)
    throw Error(CG_UNAVAILABLE, "the plan was compiled for ", table.chip, " and this GPU is ",
                device.chip, "; compile it with chip=", device.chip);
}

void CudaModule::addCall(const std::vector<const plan::NodeT *> &nodes) {
  ContextScope scope(device.context);
  try {
    std::shared_ptr<library::Call> call = createCall(device, *nodes.front()->command.AsLibrary());
    for (const plan::NodeT *node : nodes)
      calls.at(node->command.AsLibrary()) = call;
  } catch (const library::Failure &failure) {
    throw Error(CG_DEVICE_ERROR, nodes.front()->location, ": ", failure.what());
  }
}

void CudaModule::addKernel(uint32_t number) {
  ContextScope scope(device.context);
  const plan::KernelT &kernel = *table.kernels[number];
  if (kernel.ptx.empty())
    throw Error(CG_INVALID_PLAN, "the plan has no GPU code; compile it with ptx=true");
  functions[number] =
      device.loadKernel(device.assemble(kernel.ptx, kernel.name), kernel.name, images[number]);
}

} // namespace cg::runtime
