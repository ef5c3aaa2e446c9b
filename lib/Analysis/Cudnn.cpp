#include "cg/Analysis/Cudnn.h"
#include "cg/Dialect/CG/CGOps.h"

using namespace mlir;

namespace cg {

SmallVector<CudnnLimit> getCudnnLimits(CudnnOperation operation) {
  constexpr int64_t any = INT64_MAX, maxGridSide = 65535;
  SmallVector<CudnnLimit> attention{{"float_bits", 16, 16},     {"batch", 1, maxGridSide},
                                    {"heads", 1, maxGridSide},  {"keys", 2, any},
                                    {"key_size", 8, 128, 8},    {"value_size", 8, 128, 8},
                                    {"is_scale_positive", 1, 1}};
  SmallVector<CudnnLimit> convolution{
      {"float_bits", 16, 32}, {"rank", 4, 5}, {"most_elements", 1, INT32_MAX}};
  switch (operation) {
  case CudnnOperation::Attention:
    attention.append({{"most_elements", 1, INT32_MAX}, {"is_one_causal_query", 0, 0}});
    return attention;
  case CudnnOperation::TrainingAttention:
    attention.push_back({"queries", 2, any});
    return attention;
  case CudnnOperation::Convolution:
    return convolution;
  case CudnnOperation::ConvolutionGradient:
    convolution.push_back({"fewest_elements", 1, any});
    return convolution;
  }
}

static bool isWithinLimits(CudnnOperation operation, TypeRange tensors,
                           llvm::StringMap<int64_t> quantities) {
  auto sizes =
      llvm::map_to_vector(tensors, [](Type type) { return getNumElements(getShape(type)).hint(); });
  Type element = getElementTypeOrSelf(tensors.front());
  quantities.insert({"float_bits", isa<FloatType>(element) ? element.getIntOrFloatBitWidth() : 0});
  quantities.insert({"most_elements", *llvm::max_element(sizes)});
  quantities.insert({"fewest_elements", *llvm::min_element(sizes)});
  return llvm::all_of(getCudnnLimits(operation), [&](const CudnnLimit &limit) {
    int64_t value = quantities.at(limit.quantity);
    return limit.min <= value && value <= limit.max && value % limit.multiple == 0;
  });
}

bool isCudnnAttention(CudnnOperation operation, ValueRange tensors, double scale, bool isCausal) {
  SmallVector<int64_t> query = getHints(getShape(tensors[0])),
                       value = getHints(getShape(tensors[2]));
  return isWithinLimits(operation, tensors,
                        {{"batch", query[0]},
                         {"heads", query[1]},
                         {"queries", query[2]},
                         {"key_size", query[3]},
                         {"keys", value[2]},
                         {"value_size", value[3]},
                         {"is_scale_positive", scale > 0},
                         {"is_one_causal_query", isCausal && query[2] == 1}});
}

bool isCudnnConvolution(CudnnOperation operation, TypeRange tensors) {
  return getElementTypeOrSelf(tensors.front()) == getElementTypeOrSelf(tensors.back()) &&
         isWithinLimits(operation, tensors,
                        {{"rank", cast<ShapedType>(tensors.front()).getRank()}});
}

} // namespace cg
