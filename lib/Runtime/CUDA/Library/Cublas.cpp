// Matmuls through cuBLASLt.

#include "Call.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <string>
#include <utility>

namespace cg::library {
namespace {

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Failure(std::string("cuBLASLt: ") + cublasLtGetStatusString(status));
}

cublasLtHandle_t getHandle(int device) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  std::scoped_lock lock(mutex);
  cublasLtHandle_t &handle = handles[device];
  if (!handle)
    check(cublasLtCreate(&handle));
  return handle;
}

template <typename Object, typename Attribute, typename Value>
void set(cublasStatus_t (*setter)(Object *, Attribute, const void *, size_t), Object &object,
         Attribute attribute, Value value) {
  check(setter(&object, attribute, static_cast<const void *>(&value), sizeof(value)));
}

/// An operand as cuBLASLt sees it. That is column-major, so it sees a row-major matrix as its
/// transpose. `operation` gives the operand's transpose either way.
struct Matrix {
  Element element;
  cublasOperation_t operation;
  int64_t rows, columns, leadingDimension, batches, batchStride;
  uint32_t alignment;

  auto operator<=>(const Matrix &) const = default;
};

Matrix describe(const Tensor &tensor) {
  const std::vector<int64_t> &shape = tensor.shape, &strides = tensor.strides;
  auto runsAlong = [&](int inner, int outer) {
    return (shape[inner] == 1 || strides[inner] == 1) &&
           (shape[outer] == 1 || strides[outer] >= shape[inner]);
  };
  int inner = runsAlong(2, 1) ? 2 : 1, outer = 3 - inner;
  if (!runsAlong(inner, outer))
    throw Failure("cuBLASLt needs matrices with contiguous rows or contiguous columns");
  if (shape[0] > INT32_MAX)
    throw Failure("cuBLASLt needs a batch of fewer than 2^31 matrices");
  int64_t batchStride = shape[0] > 1 ? strides[0] : 0;
  return {tensor.element,
          inner == 2 ? CUBLAS_OP_N : CUBLAS_OP_T,
          shape[inner],
          shape[outer],
          shape[outer] == 1 ? shape[inner] : strides[outer],
          shape[0],
          batchStride,
          static_cast<uint32_t>(
              std::gcd(tensor.alignment, batchStride * getElementSize(tensor.element)))};
}

/// All that the choice of an algorithm depends on. It is for the transposed product, `rhs' x lhs'`.
struct Gemm {
  int device;
  Matrix a, b, c;
  bool tf32, hasBias;
  size_t workspaceBytes;

  auto operator<=>(const Gemm &) const = default;
};

Gemm describe(const Problem &problem, const Matmul &settings) {
  const std::vector<Tensor> &operands = problem.operands;
  Gemm gemm{problem.device, describe(operands[1]), describe(operands[0]), describe(operands.back()),
            settings.tf32,  operands.size() == 4,  problem.reservedBytes};
  if (const Tensor &bias = operands[2];
      gemm.hasBias && (bias.alignment < 16 || (bias.shape[2] > 1 && bias.strides[2] != 1)))
    throw Failure("cuBLASLt needs a contiguous bias that is aligned to 16 bytes");
  if (gemm.c.operation != CUBLAS_OP_N)
    throw Failure("cuBLASLt needs a result with contiguous rows");
  return gemm;
}

/// Sizes that vary share an algorithm with the others of their bucket, since cuBLASLt takes
/// hundreds of microseconds to choose one, and milliseconds to load it. This is the bucket's
/// largest size. Asking about that one makes the choice independent of which size came first.
int64_t getBucket(int64_t size) {
  auto step = static_cast<int64_t>(std::max<uint64_t>(std::bit_floor<uint64_t>(size) / 2, 1));
  return (size + step - 1) / step * step;
}

/// The number of matrices has less bearing on the choice, so its buckets end at powers of four.
int64_t getBatchBucket(int64_t batches) {
  constexpr int largestShift = 30;
  int shift = (static_cast<int>(std::bit_width<uint64_t>(batches - 1)) + 1) / 2 * 2;
  return int64_t(1) << std::min(shift, largestShift);
}

/// The dense GEMM that stands for the bucket of `gemm`. Its contiguous sizes and its strides are as
/// aligned as those of `gemm`, since that decides which kernels apply.
Gemm getRepresentative(Gemm gemm, const Problem &problem) {
  auto vectorLength = static_cast<int64_t>(16 / getElementSize(gemm.a.element));
  auto alignLike = [&](int64_t original, int64_t value, int64_t step) {
    while (std::gcd(value, vectorLength) != std::gcd(original, vectorLength))
      value += step;
    return value;
  };
  bool aIsPlain = gemm.a.operation == CUBLAS_OP_N, bIsPlain = gemm.b.operation == CUBLAS_OP_N;
  auto round = [&](size_t operand, size_t dimension, bool isContiguous) {
    const Tensor &tensor = problem.operands[operand];
    int64_t size = tensor.shape[dimension];
    if (!tensor.varies(dimension))
      return size;
    return isContiguous ? alignLike(size, getBucket(size), -1) : getBucket(size);
  };
  int64_t batches = problem.operands[0].varies(0) ? getBatchBucket(gemm.c.batches) : gemm.c.batches;
  int64_t m = round(0, 1, !bIsPlain), n = round(1, 2, true), k = round(0, 2, bIsPlain || !aIsPlain);
  auto resize = [&](Matrix &matrix, int64_t rows, int64_t columns) {
    if (matrix.operation != CUBLAS_OP_N)
      std::swap(rows, columns);
    matrix.rows = rows;
    matrix.columns = columns;
    matrix.leadingDimension = alignLike(matrix.leadingDimension, rows, 1);
    matrix.batches = matrix.batches > 1 ? batches : 1;
    if (matrix.batchStride > 0)
      matrix.batchStride = alignLike(matrix.batchStride, matrix.leadingDimension * columns, 1);
    matrix.alignment = std::min(matrix.alignment, 16U);
  };
  resize(gemm.a, n, k);
  resize(gemm.b, k, m);
  resize(gemm.c, n, m);
  return gemm;
}

using Algorithms = std::vector<cublasLtMatmulHeuristicResult_t>;

struct Descriptors {
  explicit Descriptors(const Gemm &gemm)
      : gemm(gemm), handle(getHandle(gemm.device)), a(createLayout(gemm.a)),
        b(createLayout(gemm.b)), c(createLayout(gemm.c)) {
    cublasComputeType_t compute = isDouble() ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    if (gemm.tf32 && gemm.a.element == Element::F32)
      compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    check(cublasLtMatmulDescInit(&operation, compute, isDouble() ? CUDA_R_64F : CUDA_R_32F));
    set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA, gemm.a.operation);
    set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB, gemm.b.operation);
    if (!gemm.hasBias)
      return;
    set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
        CUBLASLT_EPILOGUE_BIAS);
    // A placeholder until the call has an address: the heuristic reads only this pointer's
    // alignment.
    set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        uintptr_t(16));
  }

  static cublasLtMatrixLayoutOpaque_t createLayout(const Matrix &matrix) {
    constexpr std::array types{CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};
    cublasLtMatrixLayoutOpaque_t layout{};
    check(cublasLtMatrixLayoutInit(&layout, types.at(static_cast<size_t>(matrix.element)),
                                   matrix.rows, matrix.columns, matrix.leadingDimension));
    if (matrix.batches > 1) {
      set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
          static_cast<int32_t>(matrix.batches));
      set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
          matrix.batchStride);
    }
    return layout;
  }

  bool isDouble() const { return gemm.a.element == Element::F64; }

  /// The library's best guesses, best first. None if it refuses the problem.
  Algorithms rank(size_t count) {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(cublasLtMatmulPreferenceInit(&preference));
    auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      set(cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
    };
    // cuBLASLt ranks its algorithms for the workspace that it is offered.
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(gemm.workspaceBytes));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.a.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.b.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.c.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm.c.alignment);
    // The other split-K schemes add their partial results in the result's type, which loses
    // precision.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           static_cast<uint32_t>(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    Algorithms ranked(count);
    int found = 0;
    cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle, &operation, &a, &b, &c, &c, &preference,
                                       static_cast<int>(count), ranked.data(), &found);
    check(status == CUBLAS_STATUS_NOT_SUPPORTED ? CUBLAS_STATUS_SUCCESS : status);
    ranked.resize(found);
    return ranked;
  }

  /// The same algorithm for this problem, or none if it does not apply.
  Algorithms adopt(const cublasLtMatmulAlgo_t &algorithm) {
    cublasLtMatmulHeuristicResult_t result{};
    if (cublasLtMatmulAlgoCheck(handle, &operation, &a, &b, &c, &c, &algorithm, &result) !=
            CUBLAS_STATUS_SUCCESS ||
        result.state != CUBLAS_STATUS_SUCCESS || result.workspaceSize > gemm.workspaceBytes)
      return {};
    result.algo = algorithm;
    return {result};
  }

  Gemm gemm;
  cublasLtHandle_t handle;
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t a, b, c;
};

/// The first choice for a representative, or none. All programs share the answers.
Algorithms getBucketAlgorithm(const Gemm &representative) {
  constexpr size_t maxBuckets = 4096;
  static std::mutex mutex;
  static std::map<Gemm, Algorithms> known;
  std::scoped_lock lock(mutex);
  if (auto found = known.find(representative); found != known.end())
    return found->second;
  if (known.size() == maxBuckets)
    known.clear();
  return known.emplace(representative, Descriptors(representative).rank(1)).first->second;
}

class MatmulCall : public Call {
public:
  MatmulCall(const Problem &problem, const Matmul &settings)
      : Call(problem), architecture(problem.architecture), described(describe(problem, settings)) {
    if (problem.varies)
      for (const auto &shared : getBucketAlgorithm(getRepresentative(described.gemm, problem)))
        ranked = described.adopt(shared.algo);
    if (ranked.empty())
      ranked = described.rank(problem.varies ? 1 : maxAlgorithms);
    if (ranked.empty())
      throw Failure("cuBLASLt has no algorithm for this matmul");
  }

  bool select(size_t rank) override {
    if (rank >= ranked.size())
      return false;
    chosen = rank;
    return true;
  }

  size_t getWorkspaceBytes() const override { return ranked[chosen].workspaceSize; }

  /// NVIDIA's known issue 5807900, in the cuBLAS release notes. CUDA 13.2 has the fix.
  bool mustRunAlone() const override {
    return architecture >= 100 && architecture < 120 && cublasLtGetCudartVersion() < 13020;
  }

  void enqueue(CUstream_st *stream, const std::vector<void *> &operands, void *workspace) override {
    cublasLtMatmulDescOpaque_t bound = described.operation;
    if (operands.size() == 4)
      set(cublasLtMatmulDescSetAttribute, bound, CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands[2]);
    auto multiply = [&](auto one, auto zero) {
      check(cublasLtMatmul(described.handle, &bound, &one, operands[1], &described.a, operands[0],
                           &described.b, &zero, operands.back(), &described.c, operands.back(),
                           &described.c, &ranked[chosen].algo, workspace, reservedBytes, stream));
    };
    if (described.isDouble())
      multiply(1.0, 0.0);
    else
      multiply(1.0F, 0.0F);
  }

private:
  int architecture;
  Descriptors described;
  Algorithms ranked;
  size_t chosen = 0;
};

} // namespace

Call *cgCreateMatmul(const Problem &problem, const Matmul &settings) {
  return new MatmulCall(problem, settings);
}

} // namespace cg::library
