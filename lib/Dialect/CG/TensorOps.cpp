#include "cg/Dialect/CG/CGOps.h"
#include "cg/Support/IndexSpace.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace cg;

Value cg::createView(OpBuilder &builder, Location loc, Value source, ArrayRef<int64_t> shape,
                     ArrayRef<AffineExpr> index) {
  return builder.createOrFold<ViewOp>(loc, getTensorType(source).clone(shape), source,
                                      AffineMap::get(shape.size(), 0, index, builder.getContext()));
}

Value cg::createTranspose(OpBuilder &builder, Location loc, Value matrices) {
  ArrayRef<int64_t> shape = getShape(matrices);
  ArrayRef<AffineExpr> i = builder.getMultiDimIdentityMap(3).getResults();
  return createView(builder, loc, matrices, {shape[0], shape[2], shape[1]}, {i[0], i[2], i[1]});
}

Value cg::createReshape(OpBuilder &builder, Location loc, Value source, ArrayRef<int64_t> shape) {
  IndexSpace space(builder.getContext());
  AffineExpr position = space.flatten(space.addVariables(shape), shape);
  return createView(builder, loc, source, shape, space.unflatten(position, getShape(source)));
}

static LogicalResult verifyRange(Operation *op, StringRef verb, AffineMap map,
                                 ArrayRef<int64_t> domain, ArrayRef<int64_t> shape) {
  if (getNumElements(domain) == 0)
    return success();
  IndexSpace space(op->getContext());
  Index index = space.apply(map, space.addVariables(domain));
  for (auto [dimension, expr] : llvm::enumerate(index)) {
    Interval bounds = space.getInterval(expr);
    if (bounds.min < 0 || bounds.max >= shape[dimension])
      return op->emitOpError("may ")
             << verb << " indices " << bounds.min << " to " << bounds.max << " of dimension "
             << dimension << ", whose size is " << shape[dimension];
  }
  return success();
}

LogicalResult ViewOp::verify() {
  ArrayRef<int64_t> shape = getType().getShape(), sourceShape = getShape(getSource());
  if (!isIndexMap(getMap()) || getMap().getNumDims() != shape.size() ||
      getMap().getNumResults() != sourceShape.size())
    return emitOpError("needs an affine map from the result's indices to the source's");
  return verifyRange(*this, "read", getMap(), shape, sourceShape);
}

static LogicalResult verifyKind(Operation *op, arith::AtomicRMWKind kind) {
  using Kind = arith::AtomicRMWKind;
  bool onFloats = llvm::is_contained(
      {Kind::addf, Kind::mulf, Kind::maximumf, Kind::minimumf, Kind::maxnumf, Kind::minnumf}, kind);
  Type element = getElementTypeOrSelf(op->getResult(0));
  if (kind == Kind::assign || (onFloats ? !isa<FloatType>(element) : !element.isInteger()))
    return op->emitOpError("cannot combine ") << element << " with " << stringifyEnum(kind);
  return success();
}

LogicalResult ScatterOp::verify() {
  if (getCombiner() && failed(verifyKind(*this, *getCombiner())))
    return failure();
  SmallVector<int64_t> domain(getShape(getValues()));
  if (getLimits().size() != getIndices().size() ||
      llvm::any_of(getLimits(), [](int64_t limit) { return limit < 1; }) ||
      llvm::any_of(getIndices(), [&](Value index) { return getShape(index) != ArrayRef(domain); }))
    return emitOpError("needs indices in the shape of its values, each with a positive limit");
  llvm::append_range(domain, getLimits());
  if (!isIndexMap(getMap()) || getMap().getNumDims() != domain.size() ||
      getMap().getNumResults() != getType().getRank())
    return emitOpError(
        "needs an affine map from the values' dimensions and the indices to the target's");
  return verifyRange(*this, "write", getMap(), domain, getType().getShape());
}

LogicalResult UpdateOp::verify() {
  auto argument = dyn_cast<BlockArgument>(getArgument());
  auto function =
      argument ? dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp()) : nullptr;
  if (!function)
    return emitOpError("needs an argument of the function");
  auto strides =
      function.getArgAttrOfType<DenseI64ArrayAttr>(argument.getArgNumber(), stridesAttrName);
  if (strides && !isDense(getShape(argument), strides))
    return emitOpError(
        "needs a dense argument; pass the span of a strided one, and scatter into that");
  for (OpOperand &use : argument.getUses())
    if (use.getOwner() != *this && isa<UpdateOp>(use.getOwner()) && use.getOperandNumber() == 0)
      return emitOpError("updates an argument twice");
  return success();
}

/// Whether the composition of two views' maps may replace them. The expressions must stay small,
/// and interval analysis must still prove them in bounds, or the verifier would reject the view.
static bool isTractable(IndexSpace &space, ArrayRef<AffineExpr> index, ArrayRef<int64_t> shape) {
  constexpr int maxNodes = 200;
  int nodes = 0;
  for (auto [expr, size] : llvm::zip_equal(index, shape)) {
    expr.walk([&](AffineExpr) { ++nodes; });
    Interval bounds = space.getInterval(expr);
    if (bounds.min < 0 || bounds.max >= size)
      return false;
  }
  return nodes <= maxNodes;
}

OpFoldResult ViewOp::fold(FoldAdaptor adaptor) {
  if (auto splat = dyn_cast_if_present<SplatElementsAttr>(adaptor.getSource()))
    return splat.resizeSplat(getType());
  IndexSpace space(getContext());
  Index variables = space.addVariables(getType().getShape());
  Index index = space.apply(getMap(), variables);
  Value source = getSource();
  if (auto producer = source.getDefiningOp<ViewOp>()) {
    Index composed = space.apply(producer.getMap(), index);
    if (isTractable(space, composed, getShape(producer.getSource()))) {
      source = producer.getSource();
      index = composed;
    }
  }
  AffineMap identity = AffineMap::getMultiDimIdentityMap(variables.size(), getContext());
  if (source.getType() == getType() && index == space.apply(identity, variables))
    return source;
  if (source == getSource())
    return {};
  getSourceMutable().assign(source);
  setMap(AffineMap::get(variables.size(), 0, index, getContext()));
  return getResult();
}

LogicalResult RelayoutOp::verify() {
  ArrayRef<int64_t> shape = getType().getShape();
  if (getStrides().size() != shape.size() ||
      llvm::any_of(getStrides(), [](int64_t stride) { return stride < 0; }) ||
      getSpan(shape, getStrides()) > maxSpan || !isNonOverlapping(shape, getStrides()))
    return emitOpError("needs a stride for each dimension, such that no elements overlap");
  return success();
}

SmallVector<int64_t> ReduceOp::getReducedShape() {
  return llvm::map_to_vector(getDimensions(),
                             [&](int64_t dimension) { return getShape(getSource())[dimension]; });
}

Index ReduceOp::getSourceIndex(ArrayRef<AffineExpr> kept, ArrayRef<AffineExpr> reduced) {
  Index index(kept);
  for (auto [dimension, expr] : llvm::zip_equal(getDimensions(), reduced))
    index.insert(index.begin() + dimension, expr);
  return index;
}

LogicalResult ReduceOp::verify() {
  if (failed(verifyKind(*this, getKind())))
    return failure();
  SmallVector<int64_t> shape(getShape(getSource()));
  auto previous = static_cast<int64_t>(shape.size());
  for (int64_t dimension : llvm::reverse(getDimensions())) {
    if (dimension < 0 || dimension >= previous)
      return emitOpError("needs dimensions of its source, in ascending order");
    shape.erase(shape.begin() + dimension);
    previous = dimension;
  }
  if (getType().getShape() != ArrayRef(shape))
    return emitOpError("must give ") << getType().clone(shape);
  if (getProduct() &&
      (getKind() != arith::AtomicRMWKind::addf || !getType().getElementType().isF32() ||
       getProduct()->size() != 3 || *llvm::min_element(*getProduct()) < 1 ||
       getNumElements(*getProduct()) != getNumElements(shape) ||
       getDimensions() != ArrayRef<int64_t>(std::ssize(shape))))
    return emitOpError("is a product, so it must add f32 terms along their last dimension, and "
                       "give B x M x N sums");
  return success();
}

LogicalResult SpecialOp::verify() {
  bool isUnary = llvm::is_contained({"cyl_bessel_i0", "cyl_bessel_i1", "erfcx", "erfinv", "j0",
                                     "j1", "lgamma", "normcdfinv", "y0", "y1"},
                                    getFunction());
  if (getInputs().size() != (isUnary ? 1 : 2) || (!isUnary && getFunction() != "hypot"))
    return emitOpError("needs a function that it knows, with its number of operands");
  return success();
}

static LogicalResult verifyLibraryCall(RoutineOpInterface op) {
  auto inputs = llvm::map_to_vector(op->getOperandTypes(), llvm::CastTo<ShapedType>);
  return op.getRoutine().verifyTypes(
      inputs, llvm::map_to_vector(op->getResultTypes(), llvm::CastTo<ShapedType>),
      [&] { return op->emitOpError(); });
}

LogicalResult MatmulOp::verify() { return verifyLibraryCall(*this); }
LogicalResult ConvolutionOp::verify() { return verifyLibraryCall(*this); }
LogicalResult AttentionOp::verify() { return verifyLibraryCall(*this); }

LogicalResult AnyRoutineOp::verify() {
  auto fits = [](Attribute layout, Value result) {
    ArrayRef<int64_t> strides = cast<DenseI64ArrayAttr>(layout);
    return strides.size() == getShape(result).size() && isDense(getShape(result), strides);
  };
  if (!isa<ConvolutionGradientAttr, AttentionPassAttr>(getRoutine()))
    return emitOpError("holds a routine that has an op of its own");
  if (getLayouts() && !llvm::equal(*getLayouts(), getResults(), fits))
    return emitOpError("needs dense strides for each result");
  return verifyLibraryCall(*this);
}

/// Turns a batch of matmuls that share one right-hand matrix into one matmul with more rows.
LogicalResult MatmulOp::canonicalize(MatmulOp op, PatternRewriter &rewriter) {
  ArrayRef<int64_t> lhs = getShape(op.getLhs()), rhs = getShape(op.getRhs());
  auto broadcast = op.getRhs().getDefiningOp<ViewOp>();
  if (lhs[0] <= 1 || !broadcast || broadcast.getMap().isFunctionOfDim(0))
    return failure();
  Location loc = op.getLoc();
  int64_t rows = lhs[0] * lhs[1];
  Value stacked = createReshape(rewriter, loc, op.getLhs(), {1, rows, lhs[2]});
  Value matrix = createView(rewriter, loc, broadcast.getSource(), {1, rhs[1], rhs[2]},
                            broadcast.getMap().getResults());
  Value product = MatmulOp::create(rewriter, loc, op.getType().clone({1, rows, rhs[2]}), stacked,
                                   matrix, op.getBias(), op.getRoutine());
  rewriter.replaceOp(op, createReshape(rewriter, loc, product, op.getType().getShape()));
  return success();
}
