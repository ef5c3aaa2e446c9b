// Operators that move elements to fixed places. Every view arrives as `strided.read`, and every
// write through one as `strided.write`.

#include "Call.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace cg::aten {
namespace {

/// A strided view of a dense tensor.
struct Window {
  explicit Window(Call &call)
      : base(call.tensor("base")), shape(call.integers("shape")), strides(call.integers("strides")),
        baseStrides(call.integers("base_strides")), offset(call.integer("offset")),
        space(call.b.getContext()) {
    auto isNegative = [](int64_t value) { return value < 0; };
    if (shape.size() != strides.size() || baseStrides.size() != base.getShape().size() ||
        llvm::any_of(llvm::concat<int64_t>(shape, strides, baseStrides), isNegative) ||
        !isDense(base.getShape(), baseStrides) || offset < 0 ||
        offset > base.getSize() - getSpan(shape, strides)) {
      call.refuse("it uses a view that leaves its tensor");
      return;
    }
    index = space.unflattenInMemoryOrder(
        space.linearize(space.addVariables(shape), strides) + offset, base.getShape(), baseStrides);
  }

  Tensor base;
  Shape shape, strides, baseStrides;
  int64_t offset;
  IndexSpace space;
  /// Where each element of the view lies in the base.
  Index index;
};

Results readWindow(Call &call) {
  Window window(call);
  return {call.view(window.base, window.shape, window.index)};
}

bool isUpdatedArgument(Value tensor) {
  while (auto scatter = tensor.getDefiningOp<ScatterOp>())
    tensor = scatter.getTarget();
  return isa<BlockArgument>(tensor) && llvm::any_of(tensor.getUsers(), llvm::IsaPred<UpdateOp>);
}

/// An insertion fuses with its users, which a scatter does not. Null unless the view is a slice.
Value tryInsertion(Call &call, Window &window, Tensor source) {
  Shape offsets, sizes, steps;
  Index inSource(window.shape.size(), window.space.getConstant(0));
  for (auto [dimension, expr] : llvm::enumerate(window.index)) {
    LinearForm form = window.space.getLinearForm(expr);
    offsets.push_back(form.constant);
    sizes.push_back(1);
    steps.push_back(1);
    if (form.terms.empty())
      continue;
    auto variable = dyn_cast<AffineDimExpr>(form.terms[0].atom);
    if (form.terms.size() > 1 || !variable || form.terms[0].coefficient < 1 ||
        isa<AffineDimExpr>(inSource[variable.getPosition()]))
      return {};
    sizes.back() = window.shape[variable.getPosition()];
    steps.back() = form.terms[0].coefficient;
    inSource[variable.getPosition()] = call.b.getAffineDimExpr(dimension);
  }
  return tensor::InsertSliceOp::create(
      call.b, window.base.value.getType(), call.view(source, sizes, inSource).value,
      window.base.value, ValueRange(), ValueRange(), ValueRange(), offsets, sizes, steps);
}

bool isSameView(Value a, Value b) {
  auto viewA = a.getDefiningOp<ViewOp>(), viewB = b.getDefiningOp<ViewOp>();
  return a == b || (viewA && viewB && viewA.getSource() == viewB.getSource() &&
                    viewA.getMap() == viewB.getMap() && a.getType() == b.getType());
}

Results writeWindow(Call &call) {
  Window window(call);
  Tensor base = window.base, source = call.convert(call.tensor("source"), base.dtype);
  if (!call.refusal.empty() || source.getSize() == 0)
    return {base};
  if (source.getShape() != Dimensions(window.shape) ||
      !isNonOverlapping(window.shape, window.strides))
    return call.refuse("it writes to a view whose elements may overlap");

  // A scatter into the view becomes one into the base, which leaves the rest of the view alone.
  auto inner = source.value.getDefiningOp<ScatterOp>();
  if (inner && isSameView(inner.getTarget(), call.view(base, window.shape, window.index).value)) {
    IndexSpace space(call.b.getContext());
    Index variables = space.addVariables(llvm::to_vector(
        llvm::concat<const int64_t>(getShape(inner.getValues()), inner.getLimits())));
    Index index =
        space.apply(AffineMap::get(window.shape.size(), 0, window.index, call.b.getContext()),
                    space.apply(inner.getMap(), variables));
    return {base.with(
        ScatterOp::create(call.b, base.value, inner.getValues(), inner.getIndices(),
                          AffineMap::get(variables.size(), 0, index, call.b.getContext()),
                          inner.getLimits(), inner.getCombinerAttr(), inner.getOrdered()))};
  }
  if (source.getSize() == base.getSize()) {
    IndexSpace space(call.b.getContext());
    AffineExpr address = space.linearize(space.addVariables(base.getShape()), window.baseStrides);
    return {call.view(source, base.getShape(),
                      space.unflattenInMemoryOrder(address, window.shape, window.strides))};
  }
  if (Value inserted = isUpdatedArgument(base.value) ? Value() : tryInsertion(call, window, source))
    return {base.with(inserted)};
  return {base.with(
      ScatterOp::create(call.b, base.value, source.value, ValueRange(),
                        AffineMap::get(window.shape.size(), 0, window.index, call.b.getContext()),
                        Shape(), /*combiner=*/nullptr))};
}

Results flip(Call &call) {
  Tensor x = call.tensor("self");
  Index index = call.getVariables(x.getRank());
  for (int64_t dimension : call.integers("dims").empty() ? Shape() : call.dimensions("dims"))
    index[dimension] = x.getShape()[dimension] - 1 - index[dimension];
  return {call.view(x, x.getShape(), index)};
}

Results concatenate(Call &call) {
  SmallVector<Value> inputs;
  auto rank = static_cast<int64_t>(call.getShape().size());
  for (Tensor input : call.list("tensors")) {
    if (!input || rank == 0 || (input.getSize() > 0 && input.getRank() != rank))
      return call.refuse("its ranks do not agree");
    if (input.getSize() > 0)
      inputs.push_back(call.convert(input, call.getDtype()).value);
  }
  if (inputs.empty())
    return call.refuse("its sizes do not agree");
  return {{createConcat(call.b, call.b.getLoc(), llvm::mod(call.integer("dim"), rank), inputs),
           call.getDtype()}};
}

/// Amounts come in pairs from the last dimension, and negative ones crop.
Results pad(Call &call) {
  Tensor x = call.tensor("self");
  Shape amounts = call.integers("pad"), offsets, sizes;
  amounts.resize(2 * x.getRank());
  Index crop = call.getVariables(x.getRank());
  for (auto [dimension, size] : llvm::enumerate(x.getShape())) {
    int64_t low = amounts[amounts.size() - 2 * dimension - 2],
            high = amounts[amounts.size() - 2 * dimension - 1];
    offsets.push_back(std::max<int64_t>(low, 0));
    sizes.push_back(
        std::max<int64_t>(size + std::min<int64_t>(low, 0) + std::min<int64_t>(high, 0), 0));
    crop[dimension] = crop[dimension] + std::max<int64_t>(-low, 0);
  }
  Tensor background = call.broadcast(call.convert(call.tensor("value"), x.dtype), call.getShape());
  if (getNumElements(sizes) == 0)
    return {background};
  return {x.with(tensor::InsertSliceOp::create(
      call.b, background.value.getType(), call.view(x, sizes, crop).value, background.value,
      ValueRange(), ValueRange(), ValueRange(), offsets, sizes, Shape(sizes.size(), 1)))};
}

} // namespace

void addLayouts(Lowerings &table) {
  std::string window = "int[] shape, int[] strides, int offset, int[] base_strides";
  table.insert(table.end(),
               {
                   {"strided.read", "Tensor base, " + window, readWindow},
                   {"strided.write", "Tensor base, Tensor source, " + window, writeWindow},
                   {"flip prims.rev", "Tensor self, dim[] dims", flip},
                   {"cat prims.cat", "Tensor[] tensors, int dim", concatenate},
                   {"constant_pad_nd", "Tensor self, int[] pad, Operand value", pad},
               });
}

} // namespace cg::aten
