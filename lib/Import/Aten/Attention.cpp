// Attention.

#include "Call.h"
#include "cg/Analysis/Libraries.h"
#include "cg/Builders/Decompositions.h"

#include <cmath>

using namespace mlir;

namespace cg::aten {
namespace {

/// The query, the key, the value, and the bias if there is one, in full size.
SmallVector<Value> getInputs(Call &call, Tensor bias) {
  Tensor query = call.tensor(0), key = call.tensor(1), value = call.tensor(2);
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

/// Where the arguments are in one of PyTorch's attention kernels.
struct Arguments {
  std::optional<size_t> bias;
  size_t dropout, causal, scale;
};

Results attend(Call &call, Arguments at) {
  SmallVector<Value> inputs = getInputs(call, at.bias ? call.tensor(*at.bias) : Tensor());
  if (call.number(at.dropout) != 0 || !call.refusal.empty())
    return call.refuse("it has dropout");
  Tensor query = call.tensor(0);
  bool isCausal = call.integer(at.causal);
  // The one kernel without a bias aligns its causal mask at the last key.
  if (isCausal && !at.bias && query.getShape()[2] != getShape(inputs[1])[2])
    return call.refuse("its causal mask is aligned at the last key");
  double scale = call.has(at.scale) ? call.number(at.scale) : 1 / std::sqrt(query.getShape()[3]);
  auto routine = AttentionAttr::get(call.b.getContext(), call.b.getF64FloatAttr(scale), isCausal);
  inputs.resize(4);
  auto op = AttentionOp::create(call.b, RankedTensorType::get(call.getShape(), query.dtype),
                                inputs[0], inputs[1], inputs[2], inputs[3], routine);
  return {query.with(call.op.getNoCudnn() ? decompose(call.b, op) : op)};
}

/// The arguments are the three inputs, the bias, the seed, the dropout, the scale, whether it is
/// causal, and for a backward pass the three further inputs of `#cg.attention_pass`.
Results attendInTraining(Call &call, bool isBackward) {
  SmallVector<Value> inputs = getInputs(call, call.tensor(3));
  if (!call.refusal.empty() || !isCudnnAttention(inputs[0], inputs[2], call.number(6)))
    return call.refuse("cuDNN does not take these sizes or this dtype");
  if (call.has(4))
    inputs.push_back(call.reshape(call.tensor(4), {1, 1, 1, 4}).value);
  for (size_t argument = 8; isBackward && argument < 11; ++argument)
    inputs.push_back(call.tensor(argument).value);
  MLIRContext *context = call.b.getContext();
  auto attention =
      AttentionAttr::get(context, call.b.getF64FloatAttr(call.number(6)), call.integer(7));
  auto routine = AnyRoutineOp::create(call.b, call.op.getResultTypes(), inputs,
                                      AttentionPassAttr::get(context, attention,
                                                             call.b.getF64FloatAttr(call.number(5)),
                                                             isBackward),
                                      nullptr);
  return llvm::map_to_vector<2>(routine.getResults(),
                                [](Value v) { return Tensor{v, getElementTypeOrSelf(v)}; });
}

} // namespace

void addAttention(Lowerings &table) {
  auto kernel = [](Arguments at) { return [=](Call &call) { return attend(call, at); }; };
  table.insert(
      table.end(),
      {
          {"_scaled_dot_product_flash_attention", "tttfi_f?", kernel({std::nullopt, 3, 4, 6})},
          {"_scaled_dot_product_flash_attention_for_cpu", "tttfit?f?", kernel({5, 3, 4, 6})},
          {"_scaled_dot_product_efficient_attention", "tttt?_fif?", kernel({3, 5, 6, 7})},
          {"_scaled_dot_product_cudnn_attention", "tttt?_fi_f?", kernel({3, 5, 6, 8})},
          {"cg.attention", "tttt?t?ffi", [](Call &call) { return attendInTraining(call, false); }},
          {"cg.attention_backward", "tttt?t?ffittt_",
           [](Call &call) { return attendInTraining(call, true); }},
      });
}

} // namespace cg::aten
