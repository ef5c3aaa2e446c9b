// The compiled program. Its graphs are built in Program.cpp.

#ifndef CG_EMITTED_PROGRAM_H
#define CG_EMITTED_PROGRAM_H

#include "Core/Symbols.h"
#include "Graph.h"

namespace cg::emitted {

using runtime::Operator;
using runtime::varying;

/// The value of each of the program's expressions, during one call.
using Values = std::vector<int64_t>;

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
  /// A size or stride that depends on a symbol is negative here.
  static const std::vector<Binding> bindings;
  /// The sizes that each call chooses, and the rules that they must keep to.
  static const runtime::Symbols symbols;

  /// A value for each symbol, from the shape of each binding that is not an output.
  static std::vector<int64_t> inferSizes(const std::vector<std::vector<int64_t>> &inputShapes);
  /// The bindings for a value of each symbol.
  static std::vector<Binding> getBindings(const std::vector<int64_t> &sizes);

  explicit Program(const std::string &constantsPath);

  /// Queues a call, with a value for each symbol and the address of each binding. What is written
  /// must overlap nothing else.
  void launch(const std::vector<int64_t> &sizes, const std::vector<void *> &tensors,
              cudaStream_t stream);
  /// The same, for a program without symbols.
  void launch(const std::vector<void *> &tensors, cudaStream_t stream) {
    launch({}, tensors, stream);
  }

  /// Waits for `stream`, and throws if a check in a kernel has failed.
  void wait(cudaStream_t stream);

private:
  static const std::vector<const char *> ptx;
  /// In bytes, or `varying`.
  static const int64_t poolSize, hostPoolSize;
  /// The expressions that are the size of a grid.
  static const std::vector<size_t> gridExpressions;

  static std::vector<std::vector<int64_t>> listShapes();

  void resize(const std::vector<int64_t> &sizes, cudaStream_t stream);
  /// Plans the library calls whose sizes vary.
  void planCalls(cudaStream_t stream);
  void runSteps(const Addresses &at, cudaStream_t stream);

  Graph &getGraph(size_t step) { return graphs.try_emplace(step, *use.gpu).first->second; }

  Resources use;
  std::map<size_t, Graph> graphs;
  std::optional<std::vector<int64_t>> lastSizes;
  Values values;
};

} // namespace cg::emitted

#endif
