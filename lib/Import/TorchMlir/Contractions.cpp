// Recognizes matmuls and convolutions by their indexing maps, whatever their ops are called.

#include "Importers.h"

using namespace mlir;

namespace cg {
namespace {

/// A dimension of the first input that is indexed by `output * stride + filter * dilation`.
struct Window {
  unsigned dimension;
  int64_t outputLoop, filterLoop, stride, dilation;
};

/// The loops by role. A matmul is a convolution without windows.
struct Loops {
  SmallVector<int64_t> groups, rows, columns, summed;
  SmallVector<Window> windows;
};

OpOperand *getFactor(linalg::LinalgOp op, Value scalar) {
  if (auto extension = scalar.getDefiningOp<arith::ExtFOp>())
    scalar = extension.getIn();
  auto argument = dyn_cast<BlockArgument>(scalar);
  if (!argument || argument.getOwner() != op.getBlock())
    return nullptr;
  OpOperand *operand = op.getMatchingOpOperand(argument);
  return isa<TensorType>(operand->get().getType()) ? operand : nullptr;
}

std::optional<Loops> classifyLoops(AffineMap lhs, AffineMap rhs, ArrayRef<int64_t> kept) {
  if (!rhs.isProjectedPermutation(/*allowZeroInResults=*/true))
    return std::nullopt;
  Loops loops;
  // Loops of size 1 still say which dimensions are spatial, so none may be simplified away.
  IndexSpace space(lhs.getContext());
  space.addVariables(Shape(lhs.getNumDims(), INT32_MAX));
  SmallVector<int> uses(lhs.getNumDims());
  SmallVector<bool> inWindow(lhs.getNumDims());
  for (auto [dimension, expr] : llvm::enumerate(lhs.getResults())) {
    LinearForm form = space.getLinearForm(expr);
    SmallVector<std::pair<int64_t, int64_t>> terms;
    for (auto [atom, coefficient] : form.terms) {
      auto loop = dyn_cast<AffineDimExpr>(atom);
      if (!loop || coefficient.min() < 1 || ++uses[loop.getPosition()] > 1)
        return std::nullopt;
      terms.emplace_back(loop.getPosition(), coefficient.hint());
    }
    if (terms.size() < 2)
      continue;
    if (llvm::is_contained(kept, terms[1].first))
      std::swap(terms[0], terms[1]);
    auto [output, filter] = std::pair(terms[0].first, terms[1].first);
    if (terms.size() > 2 || form.constant != 0 || !llvm::is_contained(kept, output) ||
        rhs.isFunctionOfDim(output) || llvm::is_contained(kept, filter) ||
        !rhs.isFunctionOfDim(filter))
      return std::nullopt;
    loops.windows.push_back(
        {static_cast<unsigned>(dimension), output, filter, terms[0].second, terms[1].second});
    inWindow[output] = inWindow[filter] = true;
  }
  for (int64_t loop : llvm::seq<int64_t>(lhs.getNumDims())) {
    if (inWindow[loop])
      continue;
    bool inLhs = uses[loop] > 0, inRhs = rhs.isFunctionOfDim(loop);
    if (llvm::is_contained(kept, loop))
      (!inRhs ? loops.rows : inLhs ? loops.groups : loops.columns).push_back(loop);
    else if (inLhs && inRhs)
      loops.summed.push_back(loop);
    else
      return std::nullopt;
  }
  return loops.windows.size() <= 3 ? std::optional(loops) : std::nullopt;
}

/// For each dimension of a library call's operand, the loops that are merged into it.
using Dimensions = SmallVector<SmallVector<int64_t>>;

class ContractionBuilder {
public:
  ContractionBuilder(OpBuilder &builder, linalg::LinalgOp op)
      : builder(builder), op(op), domain(getLoopSizes(op)) {}

  Shape getSizes(ArrayRef<int64_t> loops) const {
    return llvm::map_to_vector(loops, [&](int64_t loop) { return domain[loop]; });
  }

  Shape getMergedShape(const Dimensions &dimensions) const {
    return llvm::map_to_vector(
        dimensions, [&](ArrayRef<int64_t> loops) { return getNumElements(getSizes(loops)); });
  }

  /// Views an input with the given dimensions. The last ones are whole `windows` dimensions.
  Value arrange(OpOperand &operand, const Dimensions &dimensions, ArrayRef<Window> windows = {}) {
    IndexSpace space(builder.getContext());
    Shape shape = getMergedShape(dimensions);
    size_t firstWindow = shape.size() - windows.size();
    for (auto [i, window] : llvm::enumerate(windows)) {
      Size last = (domain[window.outputLoop] - 1) * window.stride +
                  (domain[window.filterLoop] - 1) * window.dilation;
      // Trailing elements stay unless they would make another window.
      Size size = getShape(operand.get())[window.dimension];
      Size slack = size - (domain[window.filterLoop] - 1) * window.dilation - 1;
      bool fits = slack / window.stride + 1 == domain[window.outputLoop];
      shape[firstWindow + i] =
          fits ? size : last + ((size - last).isConstant() ? window.stride : 1);
    }
    Index variables = space.addVariables(shape), loopIndex(domain.size(), space.getConstant(0));
    for (auto [variable, loops] :
         llvm::zip(ArrayRef(variables).take_front(firstWindow), dimensions))
      for (auto [loop, expr] : llvm::zip_equal(loops, space.unflatten(variable, getSizes(loops))))
        loopIndex[loop] = expr;
    Index index = space.apply(op.getMatchingIndexingMap(&operand), loopIndex);
    for (auto [i, window] : llvm::enumerate(windows))
      index[window.dimension] = variables[firstWindow + i];
    return createView(builder, op.getLoc(), operand.get(), shape, index);
  }

  /// Views a library call's result with one dimension for each kept loop.
  Value restore(Value result, const Dimensions &dimensions, ArrayRef<int64_t> kept) {
    IndexSpace space(builder.getContext());
    Index loopIndex(domain.size());
    for (int64_t loop : kept)
      loopIndex[loop] = space.addVariable(domain[loop]);
    Index index = llvm::map_to_vector(dimensions, [&](ArrayRef<int64_t> loops) {
      return space.flatten(llvm::map_to_vector(loops, [&](int64_t l) { return loopIndex[l]; }),
                           getSizes(loops));
    });
    return createView(builder, op.getLoc(), result, getSizes(kept), index);
  }

private:
  OpBuilder &builder;
  linalg::LinalgOp op;
  Shape domain;
};

SmallVector<int64_t> join(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  return llvm::to_vector_of<int64_t>(llvm::concat<const int64_t>(a, b));
}

} // namespace

Value importContraction(OpBuilder &builder, linalg::LinalgOp op, Value term,
                        ArrayRef<int64_t> kept) {
  auto product = term.getDefiningOp<arith::MulFOp>();
  OpOperand *lhs = product ? getFactor(op, product.getLhs()) : nullptr;
  OpOperand *rhs = product ? getFactor(op, product.getRhs()) : nullptr;
  if (!lhs || !rhs)
    return {};
  Type element = getElementTypeOrSelf(lhs->get());
  std::optional<Loops> loops =
      classifyLoops(op.getMatchingIndexingMap(lhs), op.getMatchingIndexingMap(rhs), kept);
  if (!loops || element != getElementTypeOrSelf(rhs->get()) ||
      (term.getType() != element && !term.getType().isF32()))
    return {};

  ContractionBuilder views(builder, op);
  auto getResultType = [&](const Dimensions &dimensions) {
    return getTensorType(views.getMergedShape(dimensions), term.getType());
  };
  if (loops->windows.empty()) {
    Dimensions output{loops->groups, loops->rows, loops->columns};
    Value a = views.arrange(*lhs, {loops->groups, loops->rows, loops->summed});
    Value b = views.arrange(*rhs, {loops->groups, loops->summed, loops->columns});
    Value result =
        MatmulOp::create(builder, op.getLoc(), getResultType(output), a, b, /*bias=*/Value(),
                         MatmulAttr::get(builder.getContext(), /*tf32=*/false));
    return views.restore(result, output, kept);
  }

  std::optional<int64_t> groups = getNumElements(views.getSizes(loops->groups)).getConstant();
  if (!groups)
    return {};
  Dimensions input{loops->rows, join(loops->groups, loops->summed)};
  Dimensions filter{join(loops->groups, loops->columns), loops->summed};
  Dimensions output{loops->rows, filter[0]};
  SmallVector<int64_t> strides, dilations;
  auto addSpatial = [&](ArrayRef<int64_t> outputLoop, ArrayRef<int64_t> filterLoop, int64_t stride,
                        int64_t dilation) {
    input.emplace_back();
    filter.emplace_back(filterLoop);
    output.emplace_back(outputLoop);
    strides.push_back(stride);
    dilations.push_back(dilation);
  };
  if (loops->windows.size() == 1)
    addSpatial({}, {}, 1, 1);
  for (const Window &window : loops->windows)
    addSpatial(window.outputLoop, window.filterLoop, window.stride, window.dilation);
  auto routine =
      ConvolutionAttr::get(builder.getContext(), builder.getDenseI64ArrayAttr(strides),
                           builder.getDenseI64ArrayAttr(SmallVector<int64_t>(strides.size(), 0)),
                           builder.getDenseI64ArrayAttr(dilations), *groups,
                           /*tf32=*/false);
  Value image = views.arrange(*lhs, input, loops->windows), weights = views.arrange(*rhs, filter);
  Value result =
      ConvolutionOp::create(builder, op.getLoc(), getResultType(output), image, weights, routine);
  return views.restore(result, output, kept);
}

} // namespace cg
