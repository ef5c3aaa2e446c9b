// Random numbers, as a pure function of a key, the op's number and the element's position.

#include "Call.h"

#include <cmath>

using namespace mlir;

namespace cg::aten {
namespace {

using Words = std::array<Scalar, 2>;

/// The low and the high half of an i64.
Words splitWords(Scalar x) {
  Type i32 = x.b->getI32Type();
  return {x.to(i32), x.apply<arith::ShRUIOp>(x.like(32)).to(i32)};
}

Scalar zeroExtend(Scalar word) {
  return {word.b, arith::ExtUIOp::create(*word.b, word.b->getI64Type(), word.value),
          word.b->getI64Type()};
}

/// The first 64 bits of Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2,
/// 3").
Scalar philox(Scalar key, Scalar counterLow, Scalar counterHigh) {
  auto [k0, k1] = splitWords(key);
  auto [c0, c1] = splitWords(counterLow);
  auto [c2, c3] = splitWords(counterHigh);
  for (int round = 0; round < 10; ++round) {
    Words first = splitWords(zeroExtend(c0) * 0xD2511F53),
          second = splitWords(zeroExtend(c2) * 0xCD9E8D57);
    std::tie(c0, c1, c2, c3) =
        std::tuple(second[1] ^ c1 ^ k0, second[0], first[1] ^ c3 ^ k1, first[0]);
    k0 = k0 + 0x9E3779B9;
    k1 = k1 + 0xBB67AE85;
  }
  return zeroExtend(c1).apply<arith::ShLIOp>(key.like(32)) | zeroExtend(c0);
}

} // namespace

/// Floats are uniform in [0, 1), with as many bits as the type holds. Integers have 63 bits.
Tensor draw(Call &call, Tensor key, Size number, Sizes shape, Type dtype) {
  auto getWord = [&](int64_t word) {
    return call.view(key, {}, call.b.getAffineConstantExpr(word));
  };
  return call.map(shape, {getWord(0), getWord(1)}, [&](ImplicitLocOpBuilder &b, Scalars in) {
    Scalar counter = in[1].apply<arith::AddIOp>(getInteger(b, number));
    counter.value.getDefiningOp()->setDiscardableAttr(drawAttrName, b.getUnitAttr());
    Scalar bits = philox(in[0], getFlatPosition(b, shape, 0), counter);
    auto type = dyn_cast<FloatType>(dtype);
    int kept = type ? static_cast<int>(type.getFPMantissaWidth()) : 63;
    bits = bits.apply<arith::ShRUIOp>(bits.like(64 - kept));
    if (!type)
      return bits;
    bits = kept < 32 ? bits.to(b.getI32Type()) : bits;
    return (bits.to(getAccumulatorType(type)) * std::ldexp(1, -kept)).to(type);
  });
}

void addRandom(Lowerings &table) {
  table.push_back({"cg.philox", "Tensor key, int number, ...", [](Call &call) -> Results {
                     Tensor key = call.tensor("key");
                     if (key.getShape() != Sizes{2} || !key.dtype.isInteger(64))
                       return call.refuse("its key is not two 64-bit integers");
                     return {
                         draw(call, key, call.size("number"), call.getShape(), call.getDtype())};
                   }});
}

} // namespace cg::aten
