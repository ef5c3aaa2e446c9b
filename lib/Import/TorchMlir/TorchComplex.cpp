// Complex arithmetic in the torch dialect, as calls on the real and the imaginary parts.

#include "TorchItems.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace cg::torch {
namespace {

using Parts = std::array<Item, 2>;

bool isComplex(Type type) { return isa<ComplexType>(getElementTypeOrSelf(type)); }

bool isComplex(const Item &item) {
  return item.tensor ? isComplex(item.tensor.getType())
                     : llvm::any_of(item.list, [](const Item &each) { return isComplex(each); });
}

RankedTensorType getPartType(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  auto complex = dyn_cast<ComplexType>(tensor.getElementType());
  return complex ? tensor.clone(complex.getElementType()) : tensor;
}

bool isAmong(StringRef callee, StringRef names) {
  return llvm::is_contained(llvm::split(names, ' '), callee);
}

/// The arguments in which an operator is linear, so that it takes each part alone.
SmallVector<size_t> findLinearArguments(StringRef callee) {
  if (isAmong(callee, "add.Tensor sub.Tensor copy cg.slice_scatter"))
    return {0, 1};
  if (callee == "where.self")
    return {1, 2};
  if (isAmong(callee, "cat cg.broadcast cg.unfold clone cumsum diagonal div.Scalar "
                      "empty.memory_format flatten.using_ints flip gather index.Tensor "
                      "index_select mean mean.dim mul.Scalar neg permute reshape select.int "
                      "slice.Tensor squeeze squeeze.dim sum sum.dim_IntList t transpose.int "
                      "unflatten.int unsqueeze view zeros"))
    return {0};
  return {};
}

class Expander {
public:
  Expander(ImplicitLocOpBuilder &b, ArrayRef<Item> arguments, RankedTensorType type, bool onHost)
      : b(b), arguments(arguments), type(type), partType(getPartType(type)), onHost(onHost) {}

  Value expand(StringRef callee) {
    if (!isComplex(type))
      return giveReal(callee).tensor;
    std::optional<Parts> parts = arguments.size() == 2 ? combine(callee) : std::nullopt;
    parts = parts ? parts : giveComplex(callee);
    return parts ? call("cg.complex", *parts, type).tensor : Value();
  }

private:
  Item call(StringRef callee, ArrayRef<Item> given, Type result = {}) {
    return {.tensor = createCall(b, callee, given, result ? result : partType, onHost)[0]};
  }
  Item getInteger(int64_t value) { return {b.getI64IntegerAttr(value)}; }
  Item add(const Item &x, const Item &y) { return call("prims.add", {x, y}); }
  Item subtract(const Item &x, const Item &y) { return call("prims.sub", {x, y}); }
  Item multiply(const Item &x, const Item &y) { return call("mul.Tensor", {x, y}); }

  Parts split(const Item &item) {
    Parts parts{item, item};
    for (size_t i = 0; i < item.list.size(); ++i) {
      Parts each = split(item.list[i]);
      parts[0].list[i] = each[0];
      parts[1].list[i] = each[1];
    }
    if (!item.tensor)
      return parts;
    Type own = getPartType(item.tensor.getType());
    if (!isComplex(item))
      return {item, call("zeros_like", item, own)};
    return {call("cg.real", item, own), call("cg.imag", item, own)};
  }

  Item giveReal(StringRef callee) {
    if (!arguments[0].tensor || !isComplex(arguments[0]))
      return {};
    Parts x = split(arguments[0]);
    auto own = cast<RankedTensorType>(x[0].tensor.getType());
    if (callee == "clone" && type.getElementType().isInteger(1))
      return call("logical_or", x);
    if (isAmong(callee, "clone real imag"))
      return call("clone", x[callee == "imag"]);
    if (callee == "abs" || callee == "angle")
      return callee == "abs" ? call("hypot", x) : call("atan2", {x[1], x[0]});
    if (callee == "linalg_vector_norm") {
      SmallVector<Item> given(arguments);
      given[0] = call("hypot", x, own);
      return call(callee, given);
    }
    if (callee != "view_as_real")
      return {};
    SmallVector<int64_t> column(own.getShape());
    column.push_back(1);
    for (Item &part : x)
      part = call("unsqueeze", {part, getInteger(-1)}, own.clone(column));
    return call("cat", {{.list = {x[0], x[1]}}, getInteger(-1)});
  }

  /// Operators of two arguments that mix the parts.
  std::optional<Parts> combine(StringRef callee) {
    if (callee == "complex")
      return Parts{arguments[0], arguments[1]};
    if (callee == "polar" && arguments[1].tensor)
      return rotate(arguments[0], arguments[1]);
    if (!isAmong(callee, "mul.Tensor div.Tensor mm bmm matmul") || !arguments[0].tensor ||
        !arguments[1].tensor)
      return std::nullopt;
    Parts x = split(arguments[0]), y = split(arguments[1]);
    if (!isComplex(arguments[1]))
      return Parts{call(callee, {x[0], y[0]}), call(callee, {x[1], y[0]})};
    if (callee != "div.Tensor")
      return Parts{subtract(call(callee, {x[0], y[0]}), call(callee, {x[1], y[1]})),
                   add(call(callee, {x[0], y[1]}), call(callee, {x[1], y[0]}))};
    // Dividing twice by the size avoids its square, which may overflow.
    Type own = y[0].tensor.getType();
    Item size = call("hypot", y, own);
    for (Item &part : y)
      part = call(callee, {part, size}, own);
    return Parts{call(callee, {add(multiply(x[0], y[0]), multiply(x[1], y[1])), size}),
                 call(callee, {subtract(multiply(x[1], y[0]), multiply(x[0], y[1])), size})};
  }

  Parts rotate(const Item &size, const Item &angle) {
    Type own = angle.tensor.getType();
    return {multiply(size, call("cos", angle, own)), multiply(size, call("sin", angle, own))};
  }

  Parts transformFourier(const Item &signal, bool isInverse) {
    SmallVector<Item> given(arguments);
    given[0] = signal;
    given.push_back({b.getBoolAttr(isInverse)});
    ResultRange sums = createCall(b, "cg.fourier", given, {partType, partType}, onHost);
    return {Item{.tensor = sums[0]}, Item{.tensor = sums[1]}};
  }

  std::optional<Parts> giveComplex(StringRef callee) {
    if (SmallVector<size_t> linear = findLinearArguments(callee);
        !linear.empty() && linear.back() < arguments.size()) {
      std::array<SmallVector<Item>, 2> given{SmallVector<Item>(arguments),
                                             SmallVector<Item>(arguments)};
      for (size_t number : linear) {
        Parts parts = split(arguments[number]);
        given[0][number] = parts[0];
        given[1][number] = arguments[number].constant ? getInteger(0) : parts[1];
      }
      return Parts{call(callee, given[0]), call(callee, given[1])};
    }
    if (!arguments[0].tensor)
      return std::nullopt;
    if (callee == "view_as_complex")
      return Parts{call("select.int", {arguments[0], getInteger(-1), getInteger(0)}),
                   call("select.int", {arguments[0], getInteger(-1), getInteger(1)})};
    Parts x = split(arguments[0]);
    if (isAmong(callee, "conj _conj conj_physical"))
      return Parts{x[0], call("neg", x[1])};
    if (callee == "exp")
      return rotate(call("exp", x[0]), x[1]);
    if (isAmong(callee, "add.Scalar sub.Scalar")) {
      SmallVector<Item> given(arguments);
      given[0] = x[0];
      return Parts{call(callee, given), x[1]};
    }
    if (!isAmong(callee, "fft_fft fft_ifft fft_rfft"))
      return std::nullopt;
    Parts real = transformFourier(x[0], callee == "fft_ifft");
    if (!isComplex(arguments[0]))
      return real;
    Parts imaginary = transformFourier(x[1], callee == "fft_ifft");
    return Parts{subtract(real[0], imaginary[1]), add(real[1], imaginary[0])};
  }

  ImplicitLocOpBuilder &b;
  ArrayRef<Item> arguments;
  RankedTensorType type, partType;
  bool onHost;
};

} // namespace

Value expandComplex(ImplicitLocOpBuilder &b, StringRef callee, ArrayRef<Item> arguments,
                    RankedTensorType type, bool onHost) {
  if (arguments.empty() || !(isComplex(type) || isComplex(Item{.list = arguments.vec()})))
    return {};
  return Expander(b, arguments, type, onHost).expand(callee);
}

} // namespace cg::torch
