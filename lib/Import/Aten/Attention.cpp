// Attention.

#include "Call.h"
#include "cg/Analysis/Cudnn.h"
#include "cg/Builders/Decompositions.h"

#include <cmath>

using namespace mlir;

namespace cg::aten {
namespace {

/// The query, the key, the value, and the bias if there is one, in full size.
SmallVector<Value> getInputs(Call &call) {
  Tensor bias = call.takes("attn_bias") ? call.tensor("attn_bias") : Tensor();
  Tensor query = call.tensor("query"), key = call.tensor("key"), value = call.tensor("value");
  if (llvm::any_of(ArrayRef{query, key, value},
                   [](Tensor x) { return x.getRank() != 4 || x.getSize() == 0; }))
    call.refuse("cg attends over non-empty tensors of rank 4");
  if (bias && !bias.isFloat())
    call.refuse("its mask is not additive");
  SmallVector<Value> inputs{query.value, key.value, value.value};
  Dimensions q = query.getShape();
  if (bias && call.refusal.empty())
    inputs.push_back(call.broadcast(bias, {q[0], q[1], q[2], key.getShape()[2]}).value);
  return inputs;
}

Results attend(Call &call) {
  SmallVector<Value> inputs = getInputs(call);
  if (call.number("dropout_p") != 0 || !call.refusal.empty())
    return call.refuse("it has dropout");
  Tensor query = call.tensor("query");
  bool isCausal = call.integer("is_causal");
  // The one kernel without a bias aligns its causal mask at the last key.
  if (isCausal && !call.takes("attn_bias") && query.getShape()[2] != getShape(inputs[1])[2])
    return call.refuse("its causal mask is aligned at the last key");
  double scale = call.has("scale") ? call.number("scale") : 1 / std::sqrt(query.getShape()[3]);
  auto routine = AttentionAttr::get(call.b.getContext(), call.b.getF64FloatAttr(scale), isCausal);
  inputs.resize(4);
  auto op = AttentionOp::create(call.b, RankedTensorType::get(call.getShape(), query.dtype),
                                inputs[0], inputs[1], inputs[2], inputs[3], routine);
  return {query.with(call.op.getNoCudnn() ? decompose(call.b, op) : op)};
}

/// The forward or the backward pass of `#cg.attention_pass`, which only cuDNN runs.
Results attendInTraining(Call &call) {
  bool isBackward = call.takes("gradient");
  SmallVector<Value> inputs = getInputs(call);
  if (!call.refusal.empty() || !isCudnnAttention(CudnnOperation::TrainingAttention, inputs,
                                                 call.number("scale"), call.integer("causal")))
    return call.refuse("cuDNN does not take these sizes or this dtype");
  if (call.has("seed"))
    inputs.push_back(call.reshape(call.tensor("seed"), {1, 1, 1, 4}).value);
  if (isBackward)
    for (StringRef name : {"result", "logsumexp", "gradient"})
      inputs.push_back(call.tensor(name).value);
  MLIRContext *context = call.b.getContext();
  auto attention = AttentionAttr::get(context, call.b.getF64FloatAttr(call.number("scale")),
                                      call.integer("causal"));
  auto routine = AnyRoutineOp::create(
      call.b, call.op.getResultTypes(), inputs,
      AttentionPassAttr::get(context, attention, call.b.getF64FloatAttr(call.number("dropout")),
                             isBackward),
      nullptr);
  return llvm::map_to_vector<2>(routine.getResults(),
                                [](Value v) { return Tensor{v, getElementTypeOrSelf(v)}; });
}

} // namespace

void addAttention(Lowerings &table) {
  std::string inputs = "Tensor query, Tensor key, Tensor value, ";
  std::string options = "float dropout_p, bool is_causal, ";
  std::string withBias = inputs + "Tensor? attn_bias, any compute_log_sumexp, " + options;
  std::string training =
      inputs + "Tensor? attn_bias, Tensor? seed, float dropout, float scale, bool causal";
  table.insert(table.end(),
               {
                   {"_scaled_dot_product_flash_attention",
                    inputs + options + "any return_debug_mask, float? scale", attend},
                   {"_scaled_dot_product_flash_attention_for_cpu",
                    inputs + options + "Tensor? attn_bias, float? scale", attend},
                   {"_scaled_dot_product_efficient_attention", withBias + "float? scale", attend},
                   {"_scaled_dot_product_cudnn_attention",
                    withBias + "any return_debug_mask, float? scale", attend},
                   {"cg.attention", training, attendInTraining},
                   {"cg.attention_backward",
                    training + ", Tensor result, Tensor logsumexp, Tensor gradient, any of_bias",
                    attendInTraining},
               });
}

} // namespace cg::aten
