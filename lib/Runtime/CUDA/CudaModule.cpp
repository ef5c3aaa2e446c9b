// Loads kernels, and has the libraries choose their algorithms.

#include "../Attention.h"
#include "../Plugins.h"
#include "CudaDevice.h"

namespace cg::runtime {

static std::shared_ptr<library::Call> createCall(int device, const plan::LibraryT &node) {
  library::Problem problem{device, {}, node.workspace ? node.workspace->size() : 0};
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
                  static_cast<library::Gradient>(conv->gradient)});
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
    : Module(table), device(device), functions(table.kernels.size()) {
  if (wordCount > 0) {
    void *memory = nullptr;
    CG_CUDA(cuMemHostAlloc, &memory, wordCount * sizeof(*words), CU_MEMHOSTALLOC_DEVICEMAP);
    statusMemory = {memory, {device.context}};
    words = static_cast<uint32_t *>(memory);
    std::fill_n(words, wordCount, 0);
  }
  std::map<std::string, std::shared_ptr<library::Call>> distinct;
  for (const auto &step : table.steps) {
    const plan::GraphT *graph = step->action.AsGraph();
    if (!graph || graph->space != plan::Space::Device)
      continue;
    for (const auto &node : graph->nodes) {
      if (const plan::LaunchT *launch = node->command.AsLaunch())
        loadKernel(launch->kernel);
      const plan::LibraryT *library = node->command.AsLibrary();
      if (!library)
        continue;
      std::shared_ptr<library::Call> &call = distinct[getSignature(*library)];
      try {
        calls[library] = call = call ? call : createCall(device.ordinal, *library);
      } catch (const library::Failure &failure) {
        throw Error(CG_DEVICE_ERROR, node->location, ": ", failure.what());
      }
    }
  }
}

void CudaModule::loadKernel(uint32_t number) {
  if (functions[number])
    return;
  const plan::KernelT &kernel = *table.kernels[number];
  if (kernel.ptx.empty())
    throw Error(CG_INVALID_PLAN, "the plan has no GPU code; compile it with ptx=true");
  int needed = 0;
  std::istringstream(table.chip.substr(table.chip.find('_') + 1)) >> needed;
  if (needed > device.architecture)
    throw Error(CG_UNAVAILABLE, "the plan was compiled for ", table.chip, " and this GPU is ",
                device.chip, "; compile it with chip=", device.chip);

  std::array<char, 4096> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes numbers in pointers.
  std::array<void *, 2> values{log.data(), reinterpret_cast<void *>(log.size())};
  CUmodule image = nullptr;
  CUresult result = getDriver().cuModuleLoadDataEx(&image, kernel.ptx.c_str(), options.size(),
                                                   options.data(), values.data());
  check(result, ("loading kernel " + kernel.name + " " + log.data()).c_str());
  images.push_back({image, {device.context}});
  CG_CUDA(cuModuleGetFunction, &functions[number], image, kernel.name.c_str());
}

} // namespace cg::runtime
