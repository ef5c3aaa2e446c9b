// Loads the kernels and the library calls of a plan.

#include "Core/Parallel.h"
#include "SizedCudaModule.h"
#include "cg/Runtime/Progress.h"

#include <set>

namespace cg::runtime {

CudaModule::CudaModule(CudaDevice &device, const plan::PlanT &table)
    : Module(table), device(device), functions(table.kernels.size()), libraryCalls(device, table),
      images(table.kernels.size()) {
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
  });
  if (!kernels.empty())
    checkChip();

  std::vector<std::function<void()>> jobs;
  jobs.reserve(libraryCalls.groups.size() + kernels.size());
  Progress progress;
  auto add = [&](const auto &job) {
    jobs.emplace_back([&, job] {
      progress.count("loading kernel", jobs.size());
      job();
    });
  };
  for (LibraryCalls::Group &group : libraryCalls.groups)
    add([&] { libraryCalls.load(group); });
  for (uint32_t number : kernels)
    add([this, number] { addKernel(number); });
  runInParallel(jobs);
}

std::unique_ptr<SizedModule> CudaModule::follow(const plan::PlanT &sized) {
  return std::make_unique<SizedCudaModule>(*this, sized);
}

void CudaModule::checkChip() const {
  int needed = 0;
  std::istringstream(table.chip.substr(table.chip.find('_') + 1)) >> needed;
  // A suffix, as in sm_90a, stands for instructions that newer GPUs lack.
  if (table.chip.ends_with('a') ? needed != device.architecture : needed > device.architecture)
    throw Error(CG_UNAVAILABLE, "the plan was compiled for ", table.chip, " and this GPU is ",
                device.chip, "; compile it with chip=", device.chip);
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
