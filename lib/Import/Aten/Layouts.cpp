// Operators that move elements to fixed places. Every view arrives as `strided.read`, and every
// write through one as `strided.write`.

#include "Call.h"
#include "cg/Builders/Tensors.h"

using namespace mlir;

namespace cg::aten {
namespace {

/// A strided view of a dense tensor.
struct Window {
  explicit Window(Call &call)
      : base(call.tensor("base")), shape(call.sizes("shape")), strides(call.sizes("strides")),
        baseStrides(call.sizes("base_strides")), offset(call.size("offset")),
        space(call.b.getContext()) {
    if (!fitsAtHints()) {
      call.refuse("it uses a view that leaves its tensor");
      return;
    }
    // PyTorch may write a dense stride in a form of its own, such as max(1, n).
    if (!isDense(base.getShape(), baseStrides))
      baseStrides = getDenseStrides(base.getShape(), getDimensionOrder(baseStrides));
    index = space.unflattenInMemoryOrder(
        space.linearize(space.addVariables(shape), strides) + offset, base.getShape(), baseStrides);
  }

  /// For other sizes, PyTorch's guards vouch for the view.
  bool fitsAtHints() const {
    auto isNegative = [](Size size) { return size.hint() < 0; };
    return shape.size() == strides.size() && baseStrides.size() == base.getShape().size() &&
           llvm::none_of(llvm::concat<const Size>(shape, strides, baseStrides), isNegative) &&
           isDense(asSizes(getHints(base.getShape())), asSizes(getHints(baseStrides))) &&
           offset.hint() >= 0 &&
           (offset + getSpan(asSizes(getHints(shape)), asSizes(getHints(strides)))).hint() <=
               base.getSize().hint();
  }

  Tensor base;
  Shape shape, strides, baseStrides;
  Size offset;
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
    if (form.terms.size() > 1 || !variable || !isKnownLess(0, form.terms[0].coefficient) ||
        isa<AffineDimExpr>(inSource[variable.getPosition()]))
      return {};
    sizes.back() = window.shape[variable.getPosition()];
    steps.back() = form.terms[0].coefficient;
    inSource[variable.getPosition()] = call.b.getAffineDimExpr(dimension);
  }
  // A size that is 0 or 1 has no variable, so the slice would lose it.
  if (getNumElements(sizes) != source.getSize())
    return {};
  return call.insert(call.view(source, sizes, inSource), window.base, offsets, steps).value;
}

bool isSameView(Value a, Value b) {
  auto viewA = a.getDefiningOp<ViewOp>(), viewB = b.getDefiningOp<ViewOp>();
  return a == b || (viewA && viewB && viewA.getSource() == viewB.getSource() &&
                    viewA.getMap() == viewB.getMap() && a.getType() == b.getType());
}

Results writeWindow(Call &call) {
  Tensor base = call.tensor("base"), source = call.convert(call.tensor("source"), base.dtype);
  if (source.getSize() == 0)
    return {base};
  Window window(call);
  source = call.coerce(source, window.shape);
  if (!call.refusal.empty() || overlapsAtHints(window.shape, window.strides))
    return call.refuse("it writes to a view whose elements may overlap");

  // A scatter into the view becomes one into the base, which leaves the rest of the view alone.
  auto inner = source.value.getDefiningOp<ScatterOp>();
  if (inner && isSameView(inner.getTarget(), call.view(base, window.shape, window.index).value)) {
    IndexSpace space(call.b.getContext());
    Index variables = space.addVariables(llvm::to_vector_of<Size>(
        llvm::concat<const Size>(getShape(inner.getValues()), inner.getLimits())));
    Index index = space.apply(getIndexMap(call.b.getContext(), window.shape.size(), window.index),
                              space.apply(inner.getMap(), variables));
    return {base.with(ScatterOp::create(call.b, base.value, inner.getValues(), inner.getIndices(),
                                        getIndexMap(call.b.getContext(), variables.size(), index),
                                        inner.getLimits(), inner.getCombinerAttr(),
                                        inner.getOrdered()))};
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
                        getIndexMap(call.b.getContext(), window.shape.size(), window.index),
                        Shape(), /*combiner=*/nullptr))};
}

Results flip(Call &call) {
  Tensor x = call.tensor("self");
  Index index = call.getVariables(x.getRank());
  for (int64_t dimension : call.integers("dims").empty() ? Integers() : call.dimensions("dims"))
    index[dimension] = x.getShape()[dimension] - 1 - index[dimension];
  return {call.view(x, x.getShape(), index)};
}

/// Without dimensions, the tensor rolls as if it were flat.
Results roll(Call &call) {
  Tensor x = call.tensor("self");
  Shape shifts = call.sizes("shifts");
  Integers dimensions = call.integers("dims");
  if (dimensions.empty() || x.getRank() == 0) {
    x = call.reshape(x, x.getSize());
    dimensions = {0};
  }
  if (shifts.size() != dimensions.size())
    return call.refuse("it needs a shift for each dimension");
  Index index = call.getVariables(x.getRank());
  for (auto [shift, given] : llvm::zip_equal(shifts, dimensions)) {
    int64_t dimension = llvm::mod(given, x.getRank());
    Size size = maximum(x.getShape()[dimension], 1);
    index[dimension] = (index[dimension] + (-shift) % size) % size;
  }
  return {call.view(x, x.getShape(), index)};
}

Results concatenate(Call &call) {
  SmallVector<Value> inputs;
  Shape shape(call.getShape());
  int64_t rank = std::ssize(shape),
          along = llvm::mod(call.integer("dim"), std::max<int64_t>(rank, 1));
  for (Tensor input : call.list("tensors")) {
    if (!input || rank == 0 || (input.getSize() != 0 && input.getRank() != rank))
      return call.refuse("its ranks do not agree");
    if (input.getSize() == 0)
      continue;
    shape[along] = input.getShape()[along];
    inputs.push_back(call.coerce(call.convert(input, call.getDtype()), shape).value);
  }
  if (inputs.empty() || !call.refusal.empty())
    return call.refuse("its sizes do not agree");
  return {{createConcat(call.b, call.b.getLoc(), along, inputs), call.getDtype()}};
}

/// Amounts come in pairs from the last dimension, and negative ones crop.
Results pad(Call &call) {
  Tensor x = call.tensor("self");
  Shape amounts = call.sizes("pad"), low, high;
  amounts.resize(2 * x.getRank());
  while (!amounts.empty()) {
    high.push_back(amounts.pop_back_val());
    low.push_back(amounts.pop_back_val());
  }
  Tensor background = call.broadcast(call.convert(call.tensor("value"), x.dtype), call.getShape());
  if (background.getRank() != x.getRank())
    return call.refuse("its ranks do not agree");
  return {x.with(createPadOrCrop(call.b, call.b.getLoc(), x.value, background.value, low, high))};
}

} // namespace

void addLayouts(Lowerings &table) {
  std::string window = "int[] shape, int[] strides, int offset, int[] base_strides";
  table.insert(table.end(),
               {
                   {"strided.read", "Tensor base, " + window, readWindow},
                   {"strided.write", "Tensor base, Tensor source, " + window, writeWindow},
                   {"flip prims.rev", "Tensor self, dim[] dims", flip},
                   {"roll", "Tensor self, int[] shifts, dim[] dims", roll},
                   {"cat prims.cat", "Tensor[] tensors, int dim", concatenate},
                   {"constant_pad_nd", "Tensor self, int[] pad, Operand value", pad},
               });
}

} // namespace cg::aten
