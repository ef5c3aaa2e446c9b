// Calls to cuBLASLt and cuDNN. The runtime and emitted C++ projects share this folder, so it
// depends on nothing else in cg.

#ifndef CG_LIBRARY_CALL_H
#define CG_LIBRARY_CALL_H

#include <cstdint>
#include <stdexcept>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): the type behind CUDA's handle.
struct CUstream_st;
// NOLINTEND(readability-identifier-naming)

#pragma GCC visibility push(default)
namespace cg::library {

enum class Element : uint8_t { F16, BF16, F32, F64, I64 };

inline size_t getElementSize(Element element) {
  return element <= Element::BF16 ? 2 : element == Element::F32 ? 4 : 8;
}

struct Tensor {
  Element element;
  std::vector<int64_t> shape, strides;
  /// Every address that the call is given is a multiple of this.
  size_t alignment;
  /// Bit `i` is set if dimension `i` has other sizes in other calls.
  uint32_t varyingDimensions = 0;

  bool varies(size_t dimension) const { return (varyingDimensions >> dimension & 1) != 0; }
  bool operator==(const Tensor &) const = default;
};

struct Problem {
  /// The ordinal of the current device, and its architecture: 90 for sm_90.
  int device, architecture;
  /// The inputs, then the outputs.
  std::vector<Tensor> operands;
  /// The workspace that the plan's pool has for this call.
  size_t reservedBytes;
  /// Whether it is one of many that differ in their sizes. It must then be quick to plan, and
  /// `select` may know only one algorithm.
  bool varies = false;
};

struct Matmul {
  bool tf32;
};

/// Which gradient of a convolution to compute. Its operands are the result's gradient, and then the
/// convolution's other input.
enum class Gradient : uint8_t { None, Input, Filter };

/// `relu(convolution * scale + bias + residual)`. Those follow the filter, and the residual is
/// optional.
enum class Epilogue : uint8_t { None, Bias, ScaleAndBias };

struct Convolution {
  std::vector<int64_t> strides, padding, dilations;
  bool tf32;
  Gradient gradient;
  /// Whether the result may differ from run to run in its last bits.
  bool unordered;
  Epilogue epilogue;
};

enum class Pass : uint8_t { Inference, Forward, Backward };

/// The inputs are Q, K, V, a bias if any, and a seed if there is dropout. The forward pass gives
/// the result and each row's log-sum-exp. The backward pass also takes those two and the result's
/// gradient, and gives the gradients of the first inputs.
struct Attention {
  double scale;
  bool causal;
  Pass pass;
  double dropout;
  size_t outputCount;

  bool hasBias(size_t operandCount) const {
    return operandCount - outputCount ==
           4U + (dropout > 0 ? 1 : 0) + (pass == Pass::Backward ? 3 : 0);
  }
};

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// How many of a library's best guesses can be selected.
inline constexpr size_t maxAlgorithms = 8;

/// A problem with its algorithm chosen. Choosing runs nothing on the GPU.
class Call {
public:
  explicit Call(const Problem &problem) : reservedBytes(problem.reservedBytes) {}
  virtual ~Call() = default;

  virtual void enqueue(CUstream_st *stream, const std::vector<void *> &operands,
                       void *workspace) = 0;
  /// Takes the algorithm that the library ranks `rank`-th, if there is one and it is usable.
  virtual bool select(size_t rank) = 0;
  /// The workspace that the selected algorithm needs.
  virtual size_t getWorkspaceBytes() const = 0;
  /// Whether the library may give wrong results while another library call runs.
  virtual bool mustRunAlone() const { return false; }

  /// Calls that outgrow their reservation take turns on one more workspace, the spill area.
  bool spills() const { return getWorkspaceBytes() > reservedBytes; }

  const size_t reservedBytes;
};

// The caller owns the result.
extern "C" Call *cgCreateMatmul(const Problem &problem, const Matmul &settings);
extern "C" Call *cgCreateConvolution(const Problem &problem, const Convolution &settings);
extern "C" Call *cgCreateAttention(const Problem &problem, const Attention &settings);

} // namespace cg::library
#pragma GCC visibility pop

#endif
