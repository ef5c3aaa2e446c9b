#include "EmptyCall.h"
#include "Command.h"

#include <algorithm>

namespace cg::runtime {
namespace {

class EmptyCall : public library::Call {
public:
  EmptyCall(Gpu &gpu, const library::Problem &problem, size_t outputCount)
      : Call(problem), gpu(gpu), kernel(gpu.getClearKernel()), tensors(problem.operands),
        outputCount(outputCount) {
    if (tensors.back().shape.size() >= Gpu::clearRank)
      throw library::Failure("a library call has operands of too high a rank");
  }

  void enqueue(CUstream_st *stream, const std::vector<void *> &operands,
               void * /*workspace*/) override {
    ContextScope scope(gpu.context);
    for (size_t output = tensors.size() - outputCount; output < tensors.size(); ++output)
      clear(stream, tensors[output], operands[output]);
  }

  bool select(size_t rank) override { return rank == 0; }
  size_t getWorkspaceBytes() const override { return 0; }

private:
  /// An empty output gets a launch too, so that the call always has a node.
  void clear(CUstream stream, const library::Tensor &tensor, void *target) const {
    uint64_t words = library::getElementSize(tensor.element) / 2, count = words;
    for (int64_t size : tensor.shape)
      count *= size;
    // The words of an element are the innermost dimension.
    std::vector<Argument> arguments{toDevicePointer(target), count, words, 1};
    for (size_t dimension = tensor.shape.size(); dimension-- > 0;)
      arguments.insert(arguments.end(), {static_cast<Argument>(tensor.shape[dimension]),
                                         words * tensor.strides[dimension]});
    arguments.resize(2 + 2 * Gpu::clearRank, 1);
    std::vector<void *> addresses;
    addresses.reserve(arguments.size());
    for (Argument &argument : arguments)
      addresses.push_back(&argument);
    auto blocks = static_cast<unsigned>(std::min<uint64_t>(count / 256 + 1, 4096));
    CG_CUDA(cuLaunchKernel, kernel, blocks, 1, 1, 256, 1, 1, 0, stream, addresses.data(), nullptr);
  }

  Gpu &gpu;
  CUfunction kernel;
  std::vector<library::Tensor> tensors;
  size_t outputCount;
};

} // namespace

std::unique_ptr<library::Call> createCall(Gpu &gpu, const library::Problem &problem,
                                          size_t outputCount,
                                          const std::function<library::Call *()> &askLibrary) {
  auto isEmpty = [](const library::Tensor &each) { return std::ranges::count(each.shape, 0) > 0; };
  if (std::ranges::none_of(problem.operands, isEmpty))
    return std::unique_ptr<library::Call>(askLibrary());
  return std::make_unique<EmptyCall>(gpu, problem, outputCount);
}

} // namespace cg::runtime
