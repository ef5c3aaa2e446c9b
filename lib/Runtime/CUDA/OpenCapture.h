// Adds nodes to a stream's capture.

#ifndef CG_LIB_RUNTIME_CUDA_OPENCAPTURE_H
#define CG_LIB_RUNTIME_CUDA_OPENCAPTURE_H

#include "Graph/Driver.h"

#include <vector>

namespace cg::runtime {

struct OpenCapture {
  explicit OpenCapture(CUstream stream) : stream(stream) {
    CUstreamCaptureStatus status{};
    const CUgraphNode *nodes = nullptr;
    const CUgraphEdgeData *kinds = nullptr;
    size_t count = 0;
    CG_CUDA(cuStreamGetCaptureInfo, stream, &status, nullptr, &graph, &nodes, &kinds, &count);
    last.assign(nodes, nodes + count);
  }

  void continueAfter(std::vector<CUgraphNode> nodes) const {
    CG_CUDA(cuStreamUpdateCaptureDependencies, stream, nodes.data(), nullptr, nodes.size(),
            CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  }

  CUstream stream;
  /// Null unless the stream is being captured.
  CUgraph graph = nullptr;
  /// The nodes that the stream's next work follows.
  std::vector<CUgraphNode> last;
};

} // namespace cg::runtime

#endif
