// Operators that make a tensor from numbers, or copy one. The caller converts to the result's
// dtype.

#include "Call.h"

using namespace mlir;

namespace cg::aten {

/// The result is the argument `source`, broadcast.
static auto copyOf(StringRef source) {
  return [=](Call &call) -> Results {
    return {call.broadcast(call.convert(call.tensor(source), call.getDtype()), call.getShape())};
  };
}

static auto filledWith(double value) {
  return
      [=](Call &call) -> Results { return {call.full(call.getShape(), call.getDtype(), value)}; };
}

static Results createRange(Call &call, Tensor start, Tensor step) {
  if (call.getShape().size() != 1)
    return call.refuse("its result is not a vector");
  Type wide = call.b.getI64Type();
  if (isa<FloatType>(call.getDtype()))
    wide = call.isOnCpu() ? call.b.getF64Type() : getAccumulatorType(call.getDtype());
  return {call.map(call.getShape(), {start, step}, [&](ImplicitLocOpBuilder &b, Scalars in) {
    return (in[0].to(wide) + getPosition(b, 0).to(wide) * in[1].to(wide)).to(call.getDtype());
  })};
}

static Results reinterpret(Call &call) {
  Tensor x = call.tensor("self");
  Type target = getSignless(call.getDtype());
  if (target == getSignless(x.dtype))
    return {{x.value, call.getDtype()}};
  if (target.getIntOrFloatBitWidth() != x.dtype.getIntOrFloatBitWidth())
    return call.refuse("it reads a tensor's bytes as elements of another size");
  return {call.map(x, [&](Scalars in) -> Scalar {
    return {in[0].b, arith::BitcastOp::create(*in[0].b, target, in[0].value), call.getDtype()};
  })};
}

void addFactories(Lowerings &table) {
  auto number = [](Call &call, double value) { return call.full({}, call.b.getI64Type(), value); };
  table.insert(
      table.end(),
      {
          {"clone _to_copy lift_fresh_copy scalar_tensor _local_scalar_dense prims.clone "
           "prims.convert_element_type prims.copy_strided prims.device_put cg.broadcast",
           "Operand self, ...", copyOf("self")},
          {"copy full full_like fill.Scalar fill.Tensor prims.fill", "any self, Operand value, ...",
           copyOf("value")},
          {"new_full", "any self, any size, Operand fill_value, ...", copyOf("fill_value")},
          {"empty.memory_format empty_like empty_permuted empty_strided new_empty "
           "new_empty_strided new_zeros zero zeros zeros_like prims.empty_permuted "
           "prims.empty_strided",
           "...", filledWith(0)},
          {"new_ones ones ones_like", "...", filledWith(1)},
          {"arange", "float end, ...",
           [=](Call &call) { return createRange(call, number(call, 0), number(call, 1)); }},
          {"arange.start", "Operand start, float end, ...",
           [=](Call &call) { return createRange(call, call.tensor("start"), number(call, 1)); }},
          {"arange.start_step", "Operand start, float end, Operand step, ...",
           [](Call &call) { return createRange(call, call.tensor("start"), call.tensor("step")); }},
          {"prims.iota", "int length, Operand start, Operand step, ...",
           [](Call &call) { return createRange(call, call.tensor("start"), call.tensor("step")); }},
          {"view.dtype", "Tensor self, any dtype", reinterpret},
      });
}

} // namespace cg::aten
