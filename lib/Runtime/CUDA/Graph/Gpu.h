// What graphs need of one GPU. This folder builds CUDA graphs for both the runtime and emitted
// projects, which get a copy of it. So it knows nothing of plans.

#ifndef CG_LIB_RUNTIME_CUDA_GRAPH_GPU_H
#define CG_LIB_RUNTIME_CUDA_GRAPH_GPU_H

#include "CUDA/Library/Call.h"
#include "Driver.h"

#include <functional>
#include <mutex>
#include <span>

namespace cg::runtime {

using OwnedModule = Owned<CUmodule, &Driver::cuModuleUnload>;

/// A library call on one set of addresses.
struct BoundCall {
  library::Call &call;
  std::vector<void *> operands;
  void *workspace;
};

/// The work of a library call.
struct Recording {
  /// It may hold the chains of other calls too.
  std::shared_ptr<CUgraph_st> graph;
  /// Its nodes in order, if they are all kernels, which another graph can copy.
  std::vector<CUgraphNode> chain;
  /// For each of those, the edge from the one before. That of the first is programmatic if its
  /// kernel waits for its predecessors itself.
  std::vector<CUgraphEdgeData> edges;
};

class Gpu {
public:
  explicit Gpu(int ordinal);
  virtual ~Gpu() = default;

  OwnedGraph createGraph();
  /// A `CUmemorytype`, or 0 for memory that CUDA does not know.
  unsigned getMemoryType(CUdeviceptr address) const;
  /// What `loadKernel` should be given for some PTX. By default that, which the driver compiles.
  virtual std::string assemble(const std::string &ptx, const std::string &name) const {
    return ptx;
  }
  /// `code` is a cubin, or PTX.
  CUfunction loadKernel(const std::string &code, const std::string &name, OwnedModule &image) const;
  /// Copies or fills rows of bytes. `Command::transfer` gives its arguments.
  CUfunction getTransferKernel();
  /// Zeroes a strided tensor of 16-bit words. Takes its address, its number of words, and a size
  /// and a stride for each of `clearRank` dimensions, innermost first. Any grid of blocks of 256
  /// will do.
  CUfunction getClearKernel();
  static constexpr size_t clearRank = 6;
  /// Takes a conditional's handle, the address of a byte, and the start and the end of some status
  /// words. The condition holds if the byte is set and none of the words is. It needs one warp.
  CUfunction getConditionKernel();
  /// Takes some status words, their number, and for each the address of its message. It asserts
  /// that none is set, and needs one warp.
  CUfunction getAssertionKernel();
  /// The work of a library call as a graph of its own. Nothing runs.
  Recording record(const BoundCall &call);
  /// The same for each call, but in one capture if all are chains, which is faster.
  std::vector<Recording> record(std::span<const BoundCall> calls);
  /// A stream for the overload below, which lasts as long as the process.
  CUstream createCaptureStream();
  /// What `enqueue` queues on `stream`, which no other thread may use meanwhile.
  Recording record(CUstream stream, const std::function<void()> &enqueue);

  int ordinal;
  /// 90 for sm_90.
  int architecture = 0;
  CUcontext context = nullptr;

protected:
  int getAttribute(CUdevice_attribute attribute) const;

private:
  /// Captures a kernel of ours, and then what `enqueue` queues. After that kernel, the edge shows
  /// whether the library's first one may start early. Gives the graph, and our node in it.
  std::pair<OwnedGraph, CUgraphNode> capture(CUstream stream, const std::function<void()> &enqueue);

  CUdevice handle = 0;
  std::once_flag transferLoaded, clearLoaded, conditionLoaded, assertionLoaded;
  OwnedModule transferImage, clearImage, conditionImage, assertionImage;
  CUfunction transfer = nullptr, clear = nullptr, condition = nullptr, assertion = nullptr;
};

std::vector<CUgraphNode> getNodes(CUgraph graph);

} // namespace cg::runtime

#endif
