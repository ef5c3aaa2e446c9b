// Records the work of a foreign call, and refuses what a replay would get wrong.

#include "CudaDevice.h"

namespace cg::runtime {

static bool isOnDevice(CUmemorytype type, CUdeviceptr address) {
  if (type != CU_MEMORYTYPE_UNIFIED)
    return type != CU_MEMORYTYPE_HOST;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  void *answer = &type;
  CG_CUDA(cuPointerGetAttributes, 1, &attribute, &answer, address);
  return type == CU_MEMORYTYPE_DEVICE;
}

/// Host memory may have been freed by the time of a replay, and a child graph can hold no node that
/// allocates.
static bool staysOnDevice(CUgraphNode node) {
  CUgraphNodeType type{};
  CG_CUDA(cuGraphNodeGetType, node, &type);
  if (type != CU_GRAPH_NODE_TYPE_MEMCPY)
    return type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_MEMSET ||
           type == CU_GRAPH_NODE_TYPE_EMPTY;
  CUDA_MEMCPY3D copy;
  CG_CUDA(cuGraphMemcpyNodeGetParams, node, &copy);
  return isOnDevice(copy.srcMemoryType, copy.srcDevice) &&
         isOnDevice(copy.dstMemoryType, copy.dstDevice);
}

cg_stream CudaDevice::createRecordingStream() {
  ContextScope scope(context);
  return createCaptureStream();
}

std::unique_ptr<cg_recording> CudaDevice::recordForeign(cg_stream stream,
                                                        const std::function<void()> &enqueue) {
  ContextScope scope(context);
  Recording recording = record(static_cast<CUstream>(stream), enqueue);
  size_t count = 0;
  CG_CUDA(cuGraphGetNodes, recording.graph.get(), nullptr, &count);
  std::vector<CUgraphNode> nodes(count);
  if (count > 0)
    CG_CUDA(cuGraphGetNodes, recording.graph.get(), nodes.data(), &count);
  if (!std::ranges::all_of(nodes, staysOnDevice))
    throw Error(CG_INVALID_ARGUMENT,
                "it queues work other than kernels, fills and copies on the device");
  return std::make_unique<ForeignRecording>(*this, std::move(recording));
}

void ForeignRecording::replay(cg_stream stream) {
  ContextScope scope(gpu.context);
  CUgraphExec instance = nullptr;
  CG_CUDA(cuGraphInstantiate, &instance, recording.graph.get(), 0);
  Owned<CUgraphExec, &Driver::cuGraphExecDestroy> executable(instance, {gpu.context});
  CG_CUDA(cuGraphLaunch, instance, static_cast<CUstream>(stream));
  CG_CUDA(cuStreamSynchronize, static_cast<CUstream>(stream));
}

} // namespace cg::runtime
