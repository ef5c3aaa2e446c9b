// Maps a host image with LLVM's loader, and links it to the C library.

#include "Image.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ExecutionEngine/RuntimeDyld.h"
#include "llvm/ExecutionEngine/SectionMemoryManager.h"
#include "llvm/Object/ObjectFile.h"

#include <cmath>
#include <dlfcn.h>

// Clang's conversions of half types, which libgcc has only in part. Only their addresses are used.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void __extendhfsf2(), __truncsfhf2(), __truncdfhf2(), __truncsfbf2(), __truncdfbf2();
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace cg::runtime {
namespace {

template <typename Function>
void *toAddress(Function function) {
  return reinterpret_cast<void *>(+function);
}

/// The functions that the C library lacks, or has under other names than libdevice.
void *findOwnSymbol(llvm::StringRef name) {
  return llvm::StringSwitch<void *>(name)
      .Case("__extendhfsf2", toAddress(__extendhfsf2))
      .Case("__truncsfhf2", toAddress(__truncsfhf2))
      .Case("__truncdfhf2", toAddress(__truncdfhf2))
      .Case("__truncsfbf2", toAddress(__truncsfbf2))
      .Case("__truncdfbf2", toAddress(__truncdfbf2))
      .Case("rsqrtf", toAddress([](float x) { return 1 / std::sqrt(x); }))
      .Case("rsqrt", toAddress([](double x) { return 1 / std::sqrt(x); }))
      .Case("powif", toAddress([](float x, int n) { return static_cast<float>(std::pow(x, n)); }))
      .Case("powi", toAddress([](double x, int n) { return std::pow(x, n); }))
      .Case("isnand", toAddress([](double x) -> int { return std::isnan(x); }))
      .Case("isinfd", toAddress([](double x) -> int { return std::isinf(x); }))
      .Case("isfinited", toAddress([](double x) -> int { return std::isfinite(x); }))
      .Default(nullptr);
}

class Memory : public llvm::SectionMemoryManager {
public:
  Memory() : SectionMemoryManager(nullptr, /*ReserveAlloc=*/true) {}

  uint64_t getSymbolAddress(const std::string &name) override {
    static void *const math = dlopen("libm.so.6", RTLD_NOW);
    void *address = findOwnSymbol(name);
    if (!address)
      address = dlsym(math, name.c_str());
    if (address)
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
  return image;
}

} // namespace cg::runtime
