// The compiled program. Its graphs are built in Program.cpp.

#ifndef CG_EMITTED_PROGRAM_H
#define CG_EMITTED_PROGRAM_H

#include "Graph.h"

namespace cg::emitted {

enum class Role : uint8_t { Input, Mutated, Output };
enum class ElementType : uint8_t { Bool, I8, I16, I32, I64, F16, BF16, F32, F64, C64, C128, U8 };

/// A tensor that the caller provides. Strides count elements.
struct Binding {
  Role role;
  ElementType element;
  std::vector<int64_t> shape, strides;
  size_t alignment;
  bool onHost;
};

/// It lives on the current device and has one pool, so use one object for each stream and thread.
/// Failures are thrown as `std::runtime_error`.
class Program {
public:
  static const std::vector<Binding> bindings;

  explicit Program(const std::string &constantsPath);

  /// Queues a call, with the address of each binding. What is written must overlap nothing else.
  void launch(const std::vector<void *> &tensors, cudaStream_t stream) {
    if (tensors.size() != bindings.size())
      throw std::runtime_error("the program takes " + std::to_string(bindings.size()) + " tensors");
    for (size_t i = 0; i < tensors.size(); ++i)
      if (reinterpret_cast<uintptr_t>(tensors[i]) % bindings[i].alignment != 0)
        throw std::runtime_error("tensor " + std::to_string(i) + " is misaligned");
    runSteps(use.locate(tensors), stream);
  }

  /// Waits for `stream`, and throws if a check in a kernel has failed.
  void wait(cudaStream_t stream) {
    check(cudaStreamSynchronize(stream));
    use.reportFailedCheck();
  }

private:
  static const std::vector<const char *> ptx;

  void runSteps(const Addresses &at, cudaStream_t stream);

  Graph &getGraph(size_t step) { return graphs.try_emplace(step, *use.gpu).first->second; }

  Resources use;
  std::map<size_t, Graph> graphs;
};

} // namespace cg::emitted

#endif
