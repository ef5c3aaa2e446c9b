// Matmuls through cuBLASLt.

#include "Call.h"

#include <cublasLt.h>

#include <array>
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

/// cuBLASLt is column-major, so it sees a row-major matrix as its transpose. Returns the operation
/// that gives the transpose of `tensor` either way.
cublasOperation_t describeTranspose(cublasLtMatrixLayoutOpaque_t &layout, const Tensor &tensor) {
  constexpr std::array types{CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};
  const std::vector<int64_t> &shape = tensor.shape, &strides = tensor.strides;
  auto runsAlong = [&](int inner, int outer) {
    return (shape[inner] == 1 || strides[inner] == 1) &&
           (shape[outer] == 1 || strides[outer] >= shape[inner]);
  };
  int inner = runsAlong(2, 1) ? 2 : 1, outer = 3 - inner;
  if (!runsAlong(inner, outer))
    throw Failure("cuBLASLt needs matrices with contiguous rows or contiguous columns");
  check(cublasLtMatrixLayoutInit(&layout, types.at(static_cast<size_t>(tensor.element)),
                                 shape[inner], shape[outer],
                                 shape[outer] == 1 ? shape[inner] : strides[outer]));
  if (shape[0] > 1) {
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(shape[0]));
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        strides[0]);
  }
  return inner == 2 ? CUBLAS_OP_N : CUBLAS_OP_T;
}

uint32_t getAlignment(const Tensor &tensor) {
  constexpr std::array<size_t, 4> sizes{2, 2, 4, 8};
  size_t batchStep =
      tensor.shape[0] > 1 ? tensor.strides[0] * sizes.at(static_cast<size_t>(tensor.element)) : 0;
  return static_cast<uint32_t>(std::gcd(tensor.alignment, batchStep));
}

/// Computes the transposed product, `rhs' x lhs'`.
class MatmulCall : public Call {
public:
  MatmulCall(const Problem &problem, const Matmul &settings)
      : Call(problem), handle(getHandle(problem.device)), architecture(problem.architecture),
        isDouble(problem.operands[0].element == Element::F64) {
    const Tensor &lhs = problem.operands[0], &rhs = problem.operands[1],
                 &result = problem.operands.back();
    cublasComputeType_t compute = isDouble ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    if (settings.tf32 && lhs.element == Element::F32)
      compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    check(cublasLtMatmulDescInit(&operation, compute, isDouble ? CUDA_R_64F : CUDA_R_32F));
    set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA,
        describeTranspose(a, rhs));
    set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB,
        describeTranspose(b, lhs));
    if (problem.operands.size() == 4) {
      const Tensor &bias = problem.operands[2];
      if (bias.alignment < 16 || (bias.shape[2] > 1 && bias.strides[2] != 1))
        throw Failure("cuBLASLt needs a contiguous bias that is aligned to 16 bytes");
      set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
          CUBLASLT_EPILOGUE_BIAS);
      // A placeholder until the call has an address: the heuristic reads only this pointer's
      // alignment.
      set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
          uintptr_t(16));
    }
    if (describeTranspose(c, result) != CUBLAS_OP_N)
      throw Failure("cuBLASLt needs a result with contiguous rows");

    cublasLtMatmulPreferenceOpaque_t preference{};
    check(cublasLtMatmulPreferenceInit(&preference));
    auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      set(cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
    };
    // cuBLASLt ranks its algorithms for the workspace that it is offered.
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(reservedBytes));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, getAlignment(rhs));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, getAlignment(lhs));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, getAlignment(result));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, getAlignment(result));
    // The other split-K schemes add their partial results in the result's type, which loses
    // precision.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           static_cast<uint32_t>(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    check(cublasLtMatmulAlgoGetHeuristic(handle, &operation, &a, &b, &c, &c, &preference,
                                         maxAlgorithms, ranked.data(), &found));
    if (found == 0)
      throw Failure("cuBLASLt has no algorithm for this matmul");
  }

  bool select(size_t rank) override {
    if (std::cmp_greater_equal(rank, found))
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
    cublasLtMatmulDescOpaque_t bound = operation;
    if (operands.size() == 4)
      set(cublasLtMatmulDescSetAttribute, bound, CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands[2]);
    auto multiply = [&](auto one, auto zero) {
      check(cublasLtMatmul(handle, &bound, &one, operands[1], &a, operands[0], &b, &zero,
                           operands.back(), &c, operands.back(), &c, &ranked[chosen].algo,
                           workspace, reservedBytes, stream));
    };
    if (isDouble)
      multiply(1.0, 0.0);
    else
      multiply(1.0F, 0.0F);
  }

private:
  cublasLtHandle_t handle;
  int architecture;
  bool isDouble;
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t a{}, b{}, c{};
  std::array<cublasLtMatmulHeuristicResult_t, maxAlgorithms> ranked{};
  int found = 0;
  size_t chosen = 0;
};

} // namespace

Call *cgCreateMatmul(const Problem &problem, const Matmul &settings) {
  return new MatmulCall(problem, settings);
}

} // namespace cg::library
