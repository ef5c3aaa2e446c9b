#include "Unpacking.h"
#include "cg/Analysis/Element.h"
#include "cg/Analysis/Layout.h"
#include "cg/Builders/Assembly.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

#include <numeric>

using namespace mlir;

namespace cg {
namespace {

constexpr int64_t wordBits = 32, wordBytes = 4, byteBits = 8;
/// Bounds the matching, which does not share work between operands.
constexpr int maxDepth = 8;

/// An integer that is some bits of a loaded word.
struct Field {
  Value word;
  int64_t offset, bits;
  /// Whether the integer's higher bits repeat the field's highest. Otherwise they are zeros.
  bool isSigned;
};

using Pair = std::array<Element, 2>;

class Unpacker {
public:
  Unpacker(KernelBuilder &kernel, Type half)
      : kernel(kernel), b(kernel.b), indices(kernel.indices), half(cast<FloatType>(half)),
        pairType(VectorType::get(2, half)) {}

  /// Null if the elements have no form on pairs.
  Value emitPair(Pair pair, int depth = 0) {
    pair = {enterPiece(pair[0]), enterPiece(pair[1])};
    Value computed;
    if (depth < maxDepth && hasOneOp(pair))
      computed = pair[0].get<arith::TruncFOp>() ? emitRounded(getOperands(pair, 0), depth)
                                                : emitRounded(pair, depth);
    if (computed || !pair[0].getHolder() || !pair[1].getHolder() || depth == 0)
      return computed;
    auto load = [&](const Element &element) {
      return kernel.elements.emitStored(element.getHolder(), element.getHolderIndex());
    };
    return indices.joinLanes({load(pair[0]), load(pair[1])});
  }

  bool hasUnpacked = false;

private:
  static bool hasOneOp(const Pair &pair) {
    Operation *low = pair[0].getValue().getDefiningOp(), *high = pair[1].getValue().getDefiningOp();
    return low && high && low->getName() == high->getName() &&
           low->getOperandTypes() == high->getOperandTypes();
  }
  static Pair getOperands(const Pair &pair, unsigned number) {
    return {pair[0][number], pair[1][number]};
  }

  /// Goes into the input of a concatenation, if it is known which one holds the element.
  Element enterPiece(const Element &element) {
    if (!element.get<ConcatOp>())
      return element;
    for (const Piece &piece : getPieces(element.get<ConcatOp>()))
      if (auto margins = piece.getMargins(indices, element.getIndex()))
        return margins->empty() ? enterPiece({indices, piece.tensor,
                                              piece.getIndex(indices, element.getIndex())})
                                : element;
    return element;
  }

  Value splat(double value) { return createConstant(b, pairType, b.getFloatAttr(half, value)); }
  Value getWord(uint32_t bits) {
    return createInteger(b, b.getI32Type(), static_cast<int32_t>(bits));
  }

  Value splatIfExact(std::optional<double> low, std::optional<double> high) {
    bool isExact = low && low == high && b.getFloatAttr(half, *low).getValueAsDouble() == *low;
    return isExact ? splat(*low) : Value();
  }

  /// For operands that are half values, whether or not they are carried in f32.
  Value emitOperand(const Pair &pair, int depth) {
    if (Value constant = splatIfExact(pair[0].foldToFloat(), pair[1].foldToFloat()))
      return constant;
    Pair narrow{pair[0].skip<arith::ExtFOp>(), pair[1].skip<arith::ExtFOp>()};
    return llvm::all_of(
               narrow, [&](const Element &x) { return getElementTypeOrSelf(x.getValue()) == half; })
               ? emitPair(narrow, depth + 1)
               : Value();
  }

  /// The results of one op, rounded to the half type. Rounding to f32 first would change nothing.
  Value emitRounded(const Pair &pair, int depth) {
    if (!hasOneOp(pair))
      return {};
    Operation *op = pair[0].getValue().getDefiningOp();
    if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
      return emitInteger(getOperands(pair, 0), isa<arith::SIToFPOp>(op));
    if (!isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op))
      return {};
    Value lhs = emitOperand(getOperands(pair, 0), depth),
          rhs = lhs ? emitOperand(getOperands(pair, 1), depth) : Value();
    if (!rhs)
      return {};
    return isa<arith::SubFOp>(op)
               ? subtract(lhs, rhs)
               : b.create(b.getLoc(), op->getName().getIdentifier(), {lhs, rhs}, pairType)
                     ->getResult(0);
  }

  /// A constant zero point joins the subtraction that converts a field, which is exact.
  Value subtract(Value lhs, Value rhs) {
    APFloat zeroPoint(0.0);
    if (auto found = raisedFields.find(lhs); found != raisedFields.end() &&
                                             matchPattern(rhs, m_ConstantFloat(&zeroPoint)) &&
                                             zeroPoint.isInteger()) {
      auto [raised, amount] = found->second;
      amount += zeroPoint.convertToDouble();
      if (Value both = splatIfExact(amount, amount); both && std::abs(amount) < 1 << 16)
        return arith::SubFOp::create(b, raised, both);
    }
    return arith::SubFOp::create(b, lhs, rhs);
  }

  static int64_t getWidth(const Element &element) {
    Type type = getElementTypeOrSelf(element.getValue());
    return type.isInteger() ? type.getIntOrFloatBitWidth() : 0;
  }
  static std::optional<int64_t> getConstant(const Element &element) {
    auto constant = dyn_cast_if_present<IntegerAttr>(element.fold());
    return constant ? std::optional(constant.getInt()) : std::nullopt;
  }

  /// A field, or its difference from a zero point.
  Value emitInteger(const Pair &pair, bool isSigned) {
    if (!isSigned || !hasOneOp(pair) || !pair[0].get<arith::SubIOp>())
      return emitFields(pair, isSigned, byteBits);
    // With two bits to spare, the difference cannot overflow.
    int64_t mostBits = std::min(getWidth(pair[0]) - 2, byteBits);
    Pair zero = getOperands(pair, 1);
    std::optional<int64_t> constant = getConstant(zero[0]);
    Value lhs = emitFields(getOperands(pair, 0), isSigned, mostBits),
          rhs = constant && mostBits > 0 && llvm::isUIntN(mostBits, *constant)
                    ? splatIfExact(constant, getConstant(zero[1]))
                    : emitFields(zero, isSigned, mostBits);
    return lhs && rhs ? subtract(lhs, rhs) : Value();
  }

  /// The word of an argument that holds the element. It is part of the widest load that is aligned.
  std::optional<Field> loadField(BlockArgument argument, const Index &index, int64_t bits) {
    Value buffer = kernel.function.getArgument(argument.getArgNumber());
    auto type = dyn_cast<MemRefType>(buffer.getType());
    AffineExpr address = indices.linearize(index, getStrides(argument));
    std::optional<int64_t> offset = indices.getLinearForm(address).constant.getConstant();
    if (!type || !type.hasStaticShape() || !offset || *offset < 0 || bits % byteBits != 0 ||
        bits > wordBits)
      return std::nullopt;
    AffineExpr base = indices.simplify(address - *offset);
    int64_t alignment = std::gcd(kernel.kernel.getAlignments()[argument.getArgNumber()],
                                 std::gcd(vectorBytes, type.getNumElements() * bits / byteBits));
    auto bytes =
        static_cast<int64_t>(kernel.elements.getAlignmentAt(buffer, alignment, base).value());
    if (bytes < wordBytes)
      return std::nullopt;
    int64_t count = bytes * byteBits / bits, position = *offset % count * bits;
    AffineExpr start = indices.simplify(base + *offset / count * count);
    Value &words = loaded[{buffer, start}];
    if (!words)
      words = vector::BitCastOp::create(
          b, VectorType::get(bytes / wordBytes, b.getI32Type()),
          vector::LoadOp::create(b, VectorType::get(count, type.getElementType()), buffer,
                                 indices.emitOffset(start), kernel.elements.isStreamed(buffer),
                                 llvm::Align(bytes)));
    return Field{vector::ExtractOp::create(b, words, position / wordBits), position % wordBits,
                 bits,
                 /*isSigned=*/false};
  }

  /// How a conversion reads an integer of `width` bits. Those of a whole one have no extension yet.
  static std::optional<Field> extend(std::optional<Field> field, int64_t width, bool isSigned) {
    if (field && field->bits == width)
      field->isSigned = isSigned;
    return field && field->isSigned && !isSigned ? std::nullopt : field;
  }

  std::optional<Field> findField(const Element &given, int depth = 0) {
    Element element = enterPiece(given);
    int64_t width = getWidth(element);
    if (width == 0 || depth > maxDepth)
      return std::nullopt;
    if (auto argument = dyn_cast<BlockArgument>(element.getValue()))
      return loadField(argument, element.getIndex(), width);
    Operation *op = element.getValue().getDefiningOp();
    if (!isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp, arith::AndIOp, arith::ShRSIOp,
             arith::ShRUIOp>(op))
      return std::nullopt;
    std::optional<Field> field = findField(element[0], depth + 1);
    if (isa<arith::ExtSIOp, arith::ExtUIOp>(op))
      return extend(field, getWidth(element[0]), isa<arith::ExtSIOp>(op));
    if (field && isa<arith::TruncIOp>(op)) {
      field->bits = std::min(field->bits, width);
      return field;
    }
    int64_t constant = field ? getConstant(element[1]).value_or(-1) : -1;
    if (constant < 0)
      return std::nullopt;
    if (isa<arith::AndIOp>(op)) {
      int64_t kept = std::countr_one(static_cast<uint64_t>(constant));
      if (!llvm::isMask_64(constant) || kept > field->bits)
        return std::nullopt;
      return Field{field->word, field->offset, kept, /*isSigned=*/false};
    }
    field = extend(field, width, isa<arith::ShRSIOp>(op));
    if (!field || constant >= field->bits)
      return std::nullopt;
    return Field{field->word, field->offset + constant, field->bits - constant, field->isSigned};
  }

  /// A word whose two halves start with the bits of these fields.
  Value gatherFields(const Field &low, const Field &high) {
    auto align = [&](const Field &field) {
      return b.createOrFold<arith::ShRUIOp>(field.word, getWord(field.offset % byteBits));
    };
    // Each digit of the selector names the source of a byte, and the second word's start at 4.
    uint32_t selector = low.offset / byteBits | (high.offset / byteBits + wordBytes) << byteBits;
    Value first = align(low), second = align(high);
    return LLVM::CallIntrinsicOp::create(b, b.getI32Type(), b.getStringAttr("llvm.nvvm.prmt"),
                                         ValueRange{first, second, getWord(selector)})
        .getResults();
  }

  Value emitFields(const Pair &pair, bool isSigned, int64_t mostBits) {
    std::optional<Field> low = extend(findField(pair[0]), getWidth(pair[0]), isSigned),
                         high = extend(findField(pair[1]), getWidth(pair[1]), isSigned);
    if (!low || !high || low->bits != high->bits || low->isSigned != high->isSigned ||
        low->bits > mostBits)
      return {};
    hasUnpacked = true;
    // From this number to twice that, the mantissa counts in steps of 1.
    int64_t mantissaBits = half.getFPMantissaWidth() - 1;
    auto unit = static_cast<double>(1 << mantissaBits);
    uint32_t exponent = b.getFloatAttr(half, unit).getValue().bitcastToAPInt().getZExtValue();
    uint32_t sign = 1U << (low->bits - 1), bothHalves = 0x10001;
    Value bits = gatherFields(*low, *high);
    auto toHalves = [&](uint32_t kept, uint32_t flipped) -> Value {
      // `(a & b) ^ c`. With two constants, ptxas would not make this one instruction by itself.
      Value word = createPureAssembly(
          b, "lop3.b32 $0, $1, $2, $3, 0x6a;", "=r,r,r,r",
          {bits, getWord(kept * bothHalves), getWord((exponent | flipped) * bothHalves)});
      return LLVM::BitcastOp::create(b, pairType, word);
    };
    if (low->bits <= mantissaBits) {
      uint32_t raise = low->isSigned ? sign : 0;
      Value raised = toHalves(2 * sign - 1, raise);
      Value converted = arith::SubFOp::create(b, raised, splat(unit + raise));
      raisedFields[converted] = {raised, unit + raise};
      return converted;
    }
    // The highest bit of a byte lies in bf16's exponent, where it adds its own value to `unit`.
    Value rest = toHalves(sign - 1, 0);
    if (low->isSigned)
      return arith::SubFOp::create(b, rest, toHalves(sign, 0));
    return arith::AddFOp::create(b, rest,
                                 arith::SubFOp::create(b, toHalves(sign, 0), splat(2 * unit)));
  }

  KernelBuilder &kernel;
  ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  FloatType half;
  VectorType pairType;
  DenseMap<std::pair<Value, AffineExpr>, Value> loaded;
  /// For converted fields: a pair that is larger by a constant, and that constant.
  DenseMap<Value, std::pair<Value, double>> raisedFields;
};

} // namespace

SmallVector<Value> emitUnpackedWords(KernelBuilder &kernel, Value tensor,
                                     ArrayRef<AffineExpr> first, int64_t count) {
  Unpacker unpacker(kernel, getElementTypeOrSelf(tensor));
  kernel.indices.beginLanes(1);
  auto getElement = [&](int64_t offset) {
    Index index(first);
    index.back() = kernel.indices.simplify(index.back() + offset);
    return Element(kernel.indices, tensor, index);
  };
  SmallVector<Value> words;
  for (int64_t offset = 0; offset < count; offset += 2) {
    Value pair = unpacker.emitPair({getElement(offset), getElement(offset + 1)});
    if (!pair || !unpacker.hasUnpacked)
      return {};
    words.push_back(LLVM::BitcastOp::create(kernel.b, kernel.b.getI32Type(), pair));
  }
  return words;
}

} // namespace cg
