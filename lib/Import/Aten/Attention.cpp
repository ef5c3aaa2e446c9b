// Attention.

#include "cg/Builders/Attention.h"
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
  if (!call.refusal.empty())
    return {};
  Sizes q = query.getShape(), k = key.getShape();
  Size groups = k[1].hint() == q[1].hint() ? q[1] : k[1];
  if (!isKnownMultiple(q[1], groups))
    call.fix(q[1] * groups);
  SmallVector<Value> inputs{query.value, call.coerce(key, {q[0], groups, k[2], q[3]}).value,
                            call.coerce(value, {q[0], groups, k[2], value.getShape()[3]}).value};
  if (bias)
    inputs.push_back(call.broadcast(bias, {q[0], q[1], q[2], k[2]}).value);
  return inputs;
}

/// The shape of the result, or with a `width` of 1 that of the log-sum-exp.
Shape getRows(Call &call, Size width) {
  Shape shape(call.tensor("query").getShape());
  shape.back() = width;
  return shape;
}

Results toResults(ValueRange values) {
  return llvm::map_to_vector<2>(values, [](Value v) { return Tensor{v, getElementTypeOrSelf(v)}; });
}

Results attend(Call &call) {
  SmallVector<Value> inputs = getInputs(call);
  if (call.number("dropout_p") != 0 || !call.refusal.empty())
    return call.refuse("it has dropout");
  Tensor query = call.tensor("query");
  bool isCausal = call.integer("is_causal");
  // The one kernel without a bias aligns its causal mask at the last key.
  if (isCausal && !call.takes("attn_bias"))
    call.requireEqual(query.getShape()[2], getShape(inputs[1])[2],
                      "its causal mask is aligned at the last key");
  double scale =
      call.has("scale") ? call.number("scale") : 1 / std::sqrt(call.fix(query.getShape()[3]));
  if (!call.refusal.empty() || !call.unfixed.empty())
    return {};
  auto routine = AttentionAttr::get(call.b.getContext(), call.b.getF64FloatAttr(scale), isCausal);
  inputs.resize(4);
  auto op =
      AttentionOp::create(call.b, getTensorType(getRows(call, getShape(inputs[2])[3]), query.dtype),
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
  Shape rows = getRows(call, getShape(inputs[2])[3]), sums = getRows(call, 1);
  SmallVector<Type> types{getTensorType(rows, inputs[0]), getTensorType(sums, call.b.getF32Type())};
  if (isBackward)
    types = llvm::to_vector(ValueRange(inputs).take_front(call.op.getNumResults()).getTypes());
  if (call.has("seed"))
    inputs.push_back(call.reshape(call.tensor("seed"), {1, 1, 1, 4}).value);
  if (isBackward)
    for (StringRef name : {"result", "logsumexp", "gradient"})
      inputs.push_back(call.coerce(call.tensor(name), name == "logsumexp" ? sums : rows).value);
  MLIRContext *context = call.b.getContext();
  auto attention = AttentionAttr::get(context, call.b.getF64FloatAttr(call.number("scale")),
                                      call.integer("causal"));
  auto routine = AnyRoutineOp::create(
      call.b, types, inputs,
      AttentionPassAttr::get(context, attention, call.b.getF64FloatAttr(call.number("dropout")),
                             isBackward),
      nullptr);
  return toResults(routine.getResults());
}

/// The same two passes in cg's own kernels.
Results attendInTiles(Call &call) {
  SmallVector<Value> inputs = getInputs(call);
  if (!call.refusal.empty() || !call.unfixed.empty())
    return {};
  inputs.resize(4);
  TiledAttention attention{inputs[0],
                           inputs[1],
                           inputs[2],
                           inputs[3],
                           call.number("scale"),
                           call.integer("causal") != 0};
  if (!attention.isSupported() || call.op.getNumResults() > 3)
    return call.refuse("cg's attention kernels do not take these sizes or this dtype");
  if (call.has("seed")) {
    attention.dropout = call.number("dropout");
    attention.draws = draw(call, call.reshape(call.tensor("seed"), {4}), 0,
                           getRows(call, getShape(inputs[1])[2]), call.b.getF32Type())
                          .value;
  }
  SmallVector<Value> results(2);
  if (call.takes("gradient")) {
    Shape rows = getRows(call, getShape(inputs[2])[3]);
    results = attention.createBackward(
        call.b, call.coerce(call.tensor("result"), rows).value,
        call.reshape(call.tensor("logsumexp"), ArrayRef(rows).drop_back()).value,
        call.coerce(call.tensor("gradient"), rows).value);
  } else {
    std::tie(results[0], results[1]) = attention.createForward(call.b);
  }
  return toResults(results);
}

Results multiplyVectors(Call &call) {
  Tensor rows = call.tensor("rows"), columns = call.tensor("columns");
  Sizes shape = call.getShape();
  if (shape.size() != 4 || rows.getRank() != 4 || columns.getRank() != 4 || !isHalf(rows.dtype) ||
      columns.dtype != rows.dtype || !ScoresOp::isVectorLength(rows.getShape()[3]))
    return call.refuse("cg's attention kernels do not take these sizes or this dtype");
  Size width = rows.getShape()[3];
  rows = call.coerce(rows, {shape[0], shape[1], shape[2], width});
  columns = call.coerce(columns, {shape[0], shape[1], shape[3], width});
  if (!call.refusal.empty())
    return {};
  return toResults(
      ScoresOp::create(call.b, getTensorType(shape, call.b.getF32Type()), rows.value, columns.value)
          ->getResults());
}

/// `cg.attend` itself. Its results are the sums, and then the log-sum-exp if it has a softmax.
Results sumWeighted(Call &call) {
  SmallVector<Tensor> weights = call.list("weights"), values = call.list("values"),
                      lists = call.list("lists");
  Visibility visibility{.blockSize = call.integers("block_size", 2)};
  if (weights.empty() || weights.size() != values.size() || weights[0].getRank() != 4 ||
      values[0].getRank() != 4 || weights[0].getShape()[3].min() < 1 ||
      (!lists.empty() && (lists.size() != 3 || lists[0].getRank() != 4)))
    return call.refuse("cg's attention kernels do not take these sizes");
  Shape shape(weights[0].getShape());
  auto coerceAll = [&](ArrayRef<Tensor> tensors, Sizes wanted) {
    return llvm::map_to_vector(tensors, [&](Tensor x) { return call.coerce(x, wanted).value; });
  };
  if (call.has("mask"))
    visibility.mask = call.broadcast(call.tensor("mask"), shape).value;
  for (Tensor list : lists) {
    Shape wanted{shape[0], shape[1],
                 ceilDiv(shape[2], std::max<int64_t>(visibility.blockSize[0], 1))};
    llvm::append_range(wanted, list.getShape().drop_front(3));
    visibility.lists.push_back(call.broadcast(list, wanted).value);
  }
  SmallVector<Value> left = coerceAll(weights, shape),
                     right =
                         coerceAll(values, {shape[0], shape[1], shape[3], values[0].getShape()[3]});
  if (!call.refusal.empty())
    return {};
  return toResults(
      createAttend(call.b, left, right, call.integer("softmax") != 0, /*factors=*/{}, visibility)
          ->getResults());
}

} // namespace

void addAttention(Lowerings &table) {
  std::string inputs = "Tensor query, Tensor key, Tensor value, ";
  std::string options = "float dropout_p, bool is_causal, ";
  std::string withBias = inputs + "Tensor? attn_bias, any compute_log_sumexp, " + options;
  std::string training =
      inputs + "Tensor? attn_bias, Tensor? seed, float dropout, float scale, bool causal";
  std::string backward =
      training + ", Tensor result, Tensor logsumexp, Tensor gradient, any of_bias";
  table.insert(table.end(),
               {
                   {"_scaled_dot_product_flash_attention",
                    inputs + options + "any return_debug_mask, float? scale", attend},
                   {"_scaled_dot_product_flash_attention_for_cpu",
                    inputs + options + "Tensor? attn_bias, float? scale", attend},
                   {"_scaled_dot_product_efficient_attention", withBias + "float? scale", attend},
                   {"_scaled_dot_product_cudnn_attention",
                    withBias + "any return_debug_mask, float? scale", attend},
                   {"cg.scores", "Tensor rows, Tensor columns", multiplyVectors},
                   {"cg.attend",
                    "Tensor[] weights, Tensor[] values, Tensor? mask, Tensor[] lists, "
                    "int[] block_size, bool softmax",
                    sumWeighted},
                   {"cg.attention", training, attendInTraining},
                   {"cg.attention_backward", backward, attendInTraining},
                   {"cg.generated_attention", training, attendInTiles},
                   {"cg.generated_attention_backward", backward, attendInTiles},
               });
}

} // namespace cg::aten
