#include "CudaDevice.h"
#include "Core/Parallel.h"

#include <cstring>

namespace cg::runtime {

std::unique_ptr<Device> openCudaDevice(int ordinal, const cg_allocator *allocator) {
  if (allocator && (!allocator->allocate || !allocator->release))
    throw Error(CG_INVALID_ARGUMENT, "an allocator needs both of its functions");
  return std::make_unique<CudaDevice>(ordinal, allocator);
}

CudaDevice::CudaDevice(int ordinal, const cg_allocator *custom) : Gpu(ordinal) {
  if (custom)
    allocator = *custom;
  chip = "sm_" + std::to_string(architecture);
  multiprocessors = getAttribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

std::unique_ptr<Module> CudaDevice::load(const plan::PlanT &table, plan::Space /*space*/) {
  ContextScope scope(context);
  return std::make_unique<CudaModule>(*this, table);
}

void *CudaDevice::allocate(size_t size, cg_stream stream) {
  ContextScope scope(context);
  void *memory = nullptr;
  if (allocator) {
    memory = allocator->allocate(allocator->user, size, stream);
  } else {
    CUresult result = getDriver().cuMemAlloc(reinterpret_cast<CUdeviceptr *>(&memory), size);
    check(result == CUDA_ERROR_OUT_OF_MEMORY ? CUDA_SUCCESS : result, "cuMemAlloc");
  }
  if (!memory)
    throw Error(CG_OUT_OF_MEMORY, "out of device memory: cannot allocate ", size, " bytes");
  return memory;
}

void CudaDevice::release(void *memory) {
  ContextScope scope(context);
  if (allocator)
    allocator->release(allocator->user, memory);
  else
    CG_CUDA(cuMemFree, toDevicePointer(memory));
}

void CudaDevice::upload(void *target, const void *source, size_t size, cg_stream stream) {
  if (size == 0)
    return;
  ContextScope scope(context);
  CG_CUDA(cuMemcpyHtoDAsync, toDevicePointer(target), source, size, static_cast<CUstream>(stream));
  // The driver has staged pageable memory by now. Pinned memory, which it knows, is read later.
  if (isPinned(source))
    synchronize(stream);
}

/// The driver stages pageable memory on one thread, which is several times slower than the bus.
void CudaDevice::uploadAndWait(void *target, plan::Bytes source) {
  constexpr size_t threads = 8, pieceSize = 4 << 20, fewestBytes = 128 << 20;
  if (source.size() < fewestBytes)
    return Device::uploadAndWait(target, source);
  // An allocator may give memory that earlier work on this stream still uses.
  synchronize(nullptr);
  std::atomic<size_t> next = 0;
  auto work = [&] {
    ContextScope scope(context);
    CUstream stream = nullptr;
    CG_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    Owned<CUstream, &Driver::cuStreamDestroy> ownedStream(stream, {context});
    void *pinned = nullptr;
    CG_CUDA(cuMemHostAlloc, &pinned, pieceSize, 0);
    Owned<void *, &Driver::cuMemFreeHost> ownedMemory(pinned, {context});
    for (size_t start = next.fetch_add(pieceSize); start < source.size();
         start = next.fetch_add(pieceSize)) {
      size_t size = std::min(pieceSize, source.size() - start);
      std::memcpy(pinned, &source[start], size);
      CG_CUDA(cuMemcpyHtoDAsync, toDevicePointer(target) + start, pinned, size, stream);
      CG_CUDA(cuStreamSynchronize, stream);
    }
  };
  runInParallel(std::vector<std::function<void()>>(threads, work));
}

bool CudaDevice::isPinned(const void *memory) {
  return getMemoryType(toDevicePointer(memory)) == CU_MEMORYTYPE_HOST;
}

void CudaDevice::readBack(void *target, const void *source, size_t size, cg_stream stream) {
  ContextScope scope(context);
  if (size > 0)
    CG_CUDA(cuMemcpyDtoHAsync, target, toDevicePointer(source), size,
            static_cast<CUstream>(stream));
  synchronize(stream);
}

void CudaDevice::synchronize(cg_stream stream) {
  ContextScope scope(context);
  CG_CUDA(cuStreamSynchronize, static_cast<CUstream>(stream));
}

void CudaDevice::synchronizeAll() {
  ContextScope scope(context);
  CG_CUDA(cuCtxSynchronize);
}

void CudaDevice::reportEarlierFault() {
  ContextScope scope(context);
  if (CUresult result = getDriver().cuStreamQuery(CU_STREAM_PER_THREAD); isFault(result))
    throw Error(
        CG_EARLIER_ERROR,
        "a CUDA error was already pending, so it comes from earlier work and not from this call: ",
        describe(result),
        ". cg's debug mode and CUDA_LAUNCH_BLOCKING=1 report a fault where it happens");
}

std::optional<uint64_t> CudaDevice::identify(cg_stream stream) {
  ContextScope scope(context);
  CUstreamCaptureStatus status{};
  CG_CUDA(cuStreamIsCapturing, static_cast<CUstream>(stream), &status);
  if (status != CU_STREAM_CAPTURE_STATUS_NONE)
    return std::nullopt;
  unsigned long long id = 0;
  CG_CUDA(cuStreamGetId, static_cast<CUstream>(stream), &id);
  return id;
}

} // namespace cg::runtime
