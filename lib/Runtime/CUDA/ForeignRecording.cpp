// Records the work of a foreign call, and refuses what a replay would get wrong.

#include "CudaDevice.h"
#include "Graph/GraphBuilder.h"
#include "OpenCapture.h"

namespace cg::runtime {

/// Host memory may have been freed by the time of a replay, and a child graph can hold no node that
/// allocates or branches.
static bool isReplayable(CudaDevice &device, CUgraphNode node) {
  CUgraphNodeType type{};
  CG_CUDA(cuGraphNodeGetType, node, &type);
  if (type != CU_GRAPH_NODE_TYPE_MEMCPY)
    return type != CU_GRAPH_NODE_TYPE_MEM_ALLOC && type != CU_GRAPH_NODE_TYPE_MEM_FREE &&
           type != CU_GRAPH_NODE_TYPE_CONDITIONAL;
  auto isOnDevice = [&](CUmemorytype memory, CUdeviceptr address) {
    if (memory == CU_MEMORYTYPE_UNIFIED)
      return device.getMemoryType(address) == CU_MEMORYTYPE_DEVICE;
    return memory != CU_MEMORYTYPE_HOST;
  };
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
  if (!std::ranges::all_of(getNodes(recording.graph.get()),
                           [&](CUgraphNode node) { return isReplayable(*this, node); }))
    throw Error(CG_INVALID_ARGUMENT, "it copies host memory, allocates or branches in the stream");
  return std::make_unique<ForeignRecording>(*this, std::move(recording));
}

void ForeignRecording::replay(cg_stream stream) {
  ContextScope scope(gpu.context);
  if (OpenCapture capture(static_cast<CUstream>(stream)); capture.graph) {
    Command command = Command::nest(gpu, recording.graph.get());
    GraphBuilder builder(gpu, capture.graph, capture.last);
    builder.add(std::move(command), {});
    return capture.continueAfter(builder.getLeaves());
  }
  CUgraphExec instance = nullptr;
  CG_CUDA(cuGraphInstantiate, &instance, recording.graph.get(), 0);
  Owned<CUgraphExec, &Driver::cuGraphExecDestroy> executable(instance, {gpu.context});
  CG_CUDA(cuGraphLaunch, instance, static_cast<CUstream>(stream));
  CG_CUDA(cuStreamSynchronize, static_cast<CUstream>(stream));
}

} // namespace cg::runtime
