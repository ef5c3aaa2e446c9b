// Maps a host image with LLVM's loader, and links it to the C library.

#include "Functions.h"
#include "Image.h"
#include "llvm/ExecutionEngine/RuntimeDyld.h"
#include "llvm/ExecutionEngine/SectionMemoryManager.h"
#include "llvm/Object/ObjectFile.h"

namespace cg::runtime {
namespace {

class Memory : public llvm::SectionMemoryManager {
public:
  Memory() : SectionMemoryManager(nullptr, /*ReserveAlloc=*/true) {}

  uint64_t getSymbolAddress(const std::string &name) override {
    if (void *address = findHostFunction(name))
      return reinterpret_cast<uint64_t>(address);
    // LLVM would end the process over a null address.
    missing = name;
    return reinterpret_cast<uint64_t>(this);
  }

  /// Kernels do not throw.
  void registerEHFrames(uint8_t *, uint64_t, size_t) override {}

  std::string missing;
};

} // namespace

Image loadImage(const plan::KernelT &kernel) {
  if (kernel.host_object.empty())
    throw Error(CG_INVALID_PLAN, "the plan has no host code; compile it with host=true");
  auto fail = [&](const std::string &reason) {
    return Error(CG_INVALID_PLAN, "cannot load kernel ", kernel.name, " on the host: ", reason);
  };
  llvm::StringRef bytes(reinterpret_cast<const char *>(kernel.host_object.data()),
                        kernel.host_object.size());
  auto object = llvm::object::ObjectFile::createELFObjectFile({bytes, kernel.name});
  if (!object)
    throw fail(llvm::toString(object.takeError()));
  auto memory = std::make_shared<Memory>();
  llvm::RuntimeDyld loader(*memory, *memory);
  loader.loadObject(**object);
  loader.finalizeWithMemoryManagerLocking();
  if (loader.hasError())
    throw fail(loader.getErrorString().str());
  if (!memory->missing.empty())
    throw fail("it calls " + memory->missing);
  Image image{
      reinterpret_cast<host::StartFunction>(loader.getSymbolLocalAddress(host::startSymbol)),
      reinterpret_cast<host::ResumeFunction>(loader.getSymbolLocalAddress(host::resumeSymbol)),
      memory};
  if (!image.start || !image.resume)
    throw fail("it has no entry point");
  if (void *blocks = loader.getSymbolLocalAddress(host::clusterSymbol))
    image.clusterBlocks = *static_cast<const uint32_t *>(blocks);
  if (image.clusterBlocks < 1 || image.clusterBlocks > host::maxClusterBlocks)
    throw fail("its clusters have no blocks, or too many");
  if (void *bytes = loader.getSymbolLocalAddress(host::sharedBytesSymbol))
    image.sharedBytes = *static_cast<const uint32_t *>(bytes);
  if (image.sharedBytes > host::maxSharedMemoryBytes)
    throw fail("it takes too much shared memory");
  return image;
}

} // namespace cg::runtime
