#include "SortKeys.h"

using namespace mlir;

namespace cg {

Value toRows(ImplicitLocOpBuilder &b, Value tensor, int64_t dimension) {
  Shape others(getShape(tensor));
  others.erase(others.begin() + dimension);
  Shape shape{getNumElements(others), getShape(tensor)[dimension]};
  IndexSpace space(b.getContext());
  Index inRows = space.addVariables(shape), index = space.unflatten(inRows[0], others);
  index.insert(index.begin() + dimension, inRows[1]);
  return createView(b, b.getLoc(), tensor, shape, index);
}

Value fromRows(ImplicitLocOpBuilder &b, Value rows, ArrayRef<Size> shape, int64_t dimension) {
  Shape cut(shape), others(shape);
  cut[dimension] = getShape(rows)[1];
  others.erase(others.begin() + dimension);
  IndexSpace space(b.getContext());
  Index index = space.addVariables(cut);
  AffineExpr column = index[dimension];
  index.erase(index.begin() + dimension);
  return createView(b, b.getLoc(), rows, cut, {space.flatten(index, others), column});
}

static Scalar bitcast(Scalar x, Type dtype) {
  return {x.b, arith::BitcastOp::create(*x.b, getSignless(dtype), x.value), dtype};
}

static Scalar getBits(Scalar like, const APInt &bits) {
  return {like.b,
          arith::ConstantOp::create(*like.b, like.b->getIntegerAttr(like.value.getType(), bits)),
          like.dtype};
}

static Scalar getSignBit(Scalar key) {
  return getBits(key, APInt::getSignMask(key.dtype.getIntOrFloatBitWidth()));
}

static Scalar isNan(Scalar bits, Type dtype) {
  APFloat infinity = APFloat::getInf(cast<FloatType>(dtype).getFloatSemantics());
  return (bits & ~getSignBit(bits)) > getBits(bits, infinity.bitcastToAPInt());
}

static Scalar isZero(Scalar bits) { return (bits & ~getSignBit(bits)) == 0; }

Type SortKeys::getDtype() const {
  return IntegerType::get(ordering.dtype.getContext(), 8 * getBytes(), IntegerType::Unsigned);
}

Scalar SortKeys::encode(Scalar element) const {
  element.dtype = ordering.dtype;
  Scalar key = element.isFloat() ? bitcast(element, getDtype()) : element.to(getDtype());
  Scalar sign = getSignBit(key);
  if (element.isFloat()) {
    Scalar isLargest =
        isNan(key, ordering.dtype) &
        (getInteger(*key.b, length) < getInteger(*key.b, ordering.shortestWithSignedNans));
    key = select(isLargest, key.like(-1),
                 select(isZero(key), sign, select(key >= sign, ~key, key | sign)));
  } else if (element.isSigned()) {
    key = key ^ sign;
  }
  return ordering.descends ? ~key : key;
}

Value SortKeys::encodeAll(ImplicitLocOpBuilder &b, Value elements) const {
  return createMap(b, getShape(elements), elements,
                   [&](ImplicitLocOpBuilder &, ArrayRef<Scalar> in) { return encode(in[0]); });
}

Scalar SortKeys::decode(Scalar key, Value rows, Scalar position) const {
  key = ordering.descends ? ~key : key;
  Scalar sign = getSignBit(key);
  if (ordering.dtype.isInteger())
    return (ordering.dtype.isUnsignedInteger() || ordering.dtype.isInteger(1) ? key : key ^ sign)
        .to(ordering.dtype);
  Scalar bits = select(key >= sign, key ^ sign, ~key);
  Scalar isShared = isZero(bits) | isNan(bits, ordering.dtype);
  Scalar original =
      createRead(rows, {getPosition(*key.b, 0), select(isShared, position, position.like(0))});
  return select(isShared, original, bitcast(bits, ordering.dtype));
}

Value cutIntoTiles(ImplicitLocOpBuilder &b, Value keys, int64_t length, Size fewest) {
  ArrayRef<Size> shape = getShape(keys);
  Size tiles = maximum(ceilDiv(shape[1], length), fewest);
  Type key = getElementTypeOrSelf(keys);
  Value padded = createPad(b, b.getLoc(), keys, {0, 0}, {0, tiles * length - shape[1]},
                           b.getIntegerAttr(key, APInt::getAllOnes(key.getIntOrFloatBitWidth())));
  return createReshape(b, b.getLoc(), padded, {shape[0], tiles, length});
}

int64_t chooseTileLength(Size length) {
  return std::clamp(static_cast<int64_t>(llvm::PowerOf2Ceil(length.hint())), SortOp::digits,
                    SortOp::maxLength);
}

} // namespace cg
