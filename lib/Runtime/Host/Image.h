// A kernel's host image, loaded, and the simulation of its threads.

#ifndef CG_LIB_RUNTIME_HOST_IMAGE_H
#define CG_LIB_RUNTIME_HOST_IMAGE_H

#include "Core/Plan.h"
#include "cg/Runtime/HostKernel.h"

namespace cg::runtime {

struct Image {
  host::StartFunction start = nullptr;
  host::ResumeFunction resume = nullptr;
  /// Keeps the code mapped.
  std::shared_ptr<void> memory;
  uint32_t clusterBlocks = 1, sharedBytes = host::sharedMemoryBytes;
};

Image loadImage(const plan::KernelT &kernel);

/// Runs every thread of a launch, and throws if one accesses memory that a GPU would fault on.
void runGrid(const Image &image, plan::Extent grid, plan::Extent block, void *const *arguments);

} // namespace cg::runtime

#endif
