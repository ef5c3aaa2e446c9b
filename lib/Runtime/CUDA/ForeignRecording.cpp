// Records the work of a foreign call, and refuses what a replay would get wrong.

#include "CudaDevice.h"
#include "Graph/GraphBuilder.h"
#include "OpenCapture.h"

namespace cg::runtime {

/// A copy that no kernel has replaced involves host memory, which may have been freed by the time
/// of a replay. A child graph can hold no node that allocates or branches.
static bool isReplayable(CUgraphNode node) {
  CUgraphNodeType type{};
  CG_CUDA(cuGraphNodeGetType, node, &type);
  return type != CU_GRAPH_NODE_TYPE_MEMCPY && type != CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
         type != CU_GRAPH_NODE_TYPE_MEM_FREE && type != CU_GRAPH_NODE_TYPE_CONDITIONAL;
}

cg_stream CudaDevice::createRecordingStream() {
  ContextScope scope(context);
  return createCaptureStream();
}

std::unique_ptr<cg_recording> CudaDevice::recordForeign(cg_stream stream,
                                                        const std::function<void()> &enqueue) {
  ContextScope scope(context);
  Recording recording = record(static_cast<CUstream>(stream), enqueue);
  if (!std::ranges::all_of(getNodes(recording.graph.get()), isReplayable))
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
