#include "Verifiers.h"
#include "cg/Support/IndexSpace.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace cg;

Value cg::createView(OpBuilder &builder, Location loc, Value source, ArrayRef<Size> shape,
                     ArrayRef<AffineExpr> index) {
  return builder.createOrFold<ViewOp>(loc, getTensorType(shape, source), source,
                                      getIndexMap(builder.getContext(), shape.size(), index));
}

Value cg::createTranspose(OpBuilder &builder, Location loc, Value matrices) {
  ArrayRef<Size> shape = getShape(matrices);
  ArrayRef<AffineExpr> i = builder.getMultiDimIdentityMap(3).getResults();
  return createView(builder, loc, matrices, {shape[0], shape[2], shape[1]}, {i[0], i[2], i[1]});
}

Value cg::createReshape(OpBuilder &builder, Location loc, Value source, ArrayRef<Size> shape) {
  IndexSpace space(builder.getContext());
  AffineExpr position = space.flatten(space.addVariables(shape), shape);
  return createView(builder, loc, source, shape, space.unflatten(position, getShape(source)));
}

/// Numbers the symbols of `map` from 0. Gives that map, and the size of each symbol or null.
static std::pair<AffineMapAttr, Attribute> toWrittenMap(AffineMap map) {
  MLIRContext *context = map.getContext();
  DenseMap<AffineExpr, AffineExpr> renaming;
  Shape sizes;
  map.walkExprs([&](AffineExpr expr) {
    if (isa<AffineSymbolExpr>(expr) &&
        renaming.try_emplace(expr, getAffineSymbolExpr(sizes.size(), context)).second)
      sizes.push_back(toSize(expr));
  });
  if (sizes.empty())
    return {AffineMapAttr::get(AffineMap::get(map.getNumDims(), 0, map.getResults(), context)), {}};
  return {AffineMapAttr::get(map.replace(renaming, map.getNumDims(), sizes.size())),
          getSizesAttr(context, sizes)};
}

static AffineMap fromWrittenMap(AffineMap map, std::optional<ArrayRef<Size>> symbols) {
  if (!symbols)
    return map;
  MLIRContext *context = map.getContext();
  Index sizes = llvm::map_to_vector(*symbols, [&](Size size) { return toAffine(context, size); });
  return getIndexMap(context, map.getNumDims(),
                     llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) {
                       return expr.replaceSymbols(sizes);
                     }));
}

void ViewOp::build(OpBuilder &builder, OperationState &state, Type type, Value source,
                   AffineMap map) {
  auto [written, symbols] = toWrittenMap(map);
  build(builder, state, type, source, written, symbols);
}

void ScatterOp::build(OpBuilder &builder, OperationState &state, Value target, Value values,
                      ValueRange indices, AffineMap map, ArrayRef<Size> limits,
                      arith::AtomicRMWKindAttr combiner, bool ordered) {
  auto [written, symbols] = toWrittenMap(map);
  build(builder, state, target.getType(), target, values, indices, written, symbols,
        getSizesAttr(builder.getContext(), limits), combiner,
        ordered ? builder.getUnitAttr() : nullptr);
}

AffineMap ViewOp::getMap() { return fromWrittenMap(getWrittenMap(), getSymbols()); }
AffineMap ScatterOp::getMap() { return fromWrittenMap(getWrittenMap(), getSymbols()); }

/// Whether `op` has a map from `variables` indices to `results`.
template <typename Op>
static bool hasIndexMap(Op op, size_t variables, size_t results) {
  AffineMap map = op.getWrittenMap();
  if (!isIndexMap(map, op.getSymbols().value_or(ArrayRef<Size>()).size()) ||
      map.getNumDims() != variables || map.getNumResults() != results)
    return false;
  bool dividesByPositives = true;
  op.getMap().walkExprs([&](AffineExpr expr) {
    if (llvm::is_contained({AffineExprKind::Mod, AffineExprKind::FloorDiv, AffineExprKind::CeilDiv},
                           expr.getKind()))
      dividesByPositives &= getDivisor(expr).max() > 0;
  });
  return dividesByPositives;
}

/// With symbols, the bounds may rest on guards, which the proofs do not use. They are then trusted.
static bool isTrusted(AffineMap map, ArrayRef<Size> domain, ArrayRef<Size> shape) {
  return map.getNumSymbols() > 0 || !areConstant(domain) || !areConstant(shape);
}

static LogicalResult verifyRange(Operation *op, StringRef verb, AffineMap map,
                                 ArrayRef<Size> domain, ArrayRef<Size> shape) {
  if (getNumElements(domain) == 0 || isTrusted(map, domain, shape))
    return success();
  IndexSpace space(op->getContext());
  Index index = space.apply(map, space.addVariables(domain));
  for (auto [dimension, expr] : llvm::enumerate(index)) {
    Interval bounds = space.getInterval(expr);
    if (!bounds.isWithin(shape[dimension]))
      return op->emitOpError("may ")
             << verb << " indices " << bounds.min << " to " << bounds.max << " of dimension "
             << dimension << ", whose size is " << shape[dimension];
  }
  return success();
}

LogicalResult ViewOp::verify() {
  ArrayRef<Size> shape = getShape(getType()), sourceShape = getShape(getSource());
  if (!hasIndexMap(*this, shape.size(), sourceShape.size()))
    return emitOpError("needs an affine map from the result's indices to the source's");
  return verifyRange(*this, "read", getMap(), shape, sourceShape);
}

LogicalResult cg::verifyKind(Operation *op, arith::AtomicRMWKind kind) {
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
  Shape domain(getShape(getValues()));
  if (getLimits().size() != getIndices().size() ||
      llvm::any_of(getLimits(), [](Size limit) { return limit.max() < 1; }) ||
      llvm::any_of(getIndices(), [&](Value index) { return getShape(index) != ArrayRef(domain); }))
    return emitOpError("needs indices in the shape of its values, each with a positive limit");
  llvm::append_range(domain, getLimits());
  if (!hasIndexMap(*this, domain.size(), getType().getRank()))
    return emitOpError(
        "needs an affine map from the values' dimensions and the indices to the target's");
  return verifyRange(*this, "write", getMap(), domain, getShape(getType()));
}

LogicalResult UpdateOp::verify() {
  auto argument = dyn_cast<BlockArgument>(getArgument());
  auto function =
      argument ? dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp()) : nullptr;
  if (!function)
    return emitOpError("needs an argument of the function");
  Attribute strides = function.getArgAttr(argument.getArgNumber(), stridesAttrName);
  if (strides && !isDense(getShape(argument), getSizes(strides)))
    return emitOpError(
        "needs a dense argument; pass the span of a strided one, and scatter into that");
  for (OpOperand &use : argument.getUses())
    if (use.getOwner() != *this && isa<UpdateOp>(use.getOwner()) && use.getOperandNumber() == 0)
      return emitOpError("updates an argument twice");
  return success();
}

/// Whether the composition of two views' maps may replace them. The expressions must stay small,
/// and interval analysis must still prove them in bounds, or the verifier would reject the view.
static bool isTractable(IndexSpace &space, ArrayRef<AffineExpr> index, ArrayRef<Size> domain,
                        ArrayRef<Size> shape) {
  constexpr int maxNodes = 200;
  bool needsProof =
      index.empty() ||
      !isTrusted(getIndexMap(index[0].getContext(), domain.size(), index), domain, shape);
  int nodes = 0;
  for (auto [expr, size] : llvm::zip_equal(index, shape)) {
    expr.walk([&](AffineExpr) { ++nodes; });
    if (needsProof && !space.getInterval(expr).isWithin(size))
      return false;
  }
  return nodes <= maxNodes;
}

OpFoldResult ViewOp::fold(FoldAdaptor adaptor) {
  if (auto splat = dyn_cast_if_present<SplatElementsAttr>(adaptor.getSource());
      splat && getType().hasStaticShape())
    return splat.resizeSplat(getType());
  IndexSpace space(getContext());
  Index variables = space.addVariables(getShape(getType()));
  Index index = space.apply(getMap(), variables);
  Value source = getSource();
  if (auto producer = source.getDefiningOp<ViewOp>()) {
    Index composed = space.apply(producer.getMap(), index);
    if (isTractable(space, composed, getShape(getType()), getShape(producer.getSource()))) {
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
  auto [written, symbols] = toWrittenMap(getIndexMap(getContext(), variables.size(), index));
  setWrittenMapAttr(written);
  setSymbolsAttr(symbols);
  return getResult();
}

LogicalResult SplatOp::verify() {
  if (!isa<IntegerAttr, FloatAttr>(getValue()) ||
      getValue().getType() != getType().getElementType())
    return emitOpError("needs a number of its element type");
  return success();
}

OpFoldResult SplatOp::fold(FoldAdaptor /*adaptor*/) {
  return getType().hasStaticShape() ? DenseElementsAttr::get(getType(), Attribute(getValue()))
                                    : OpFoldResult();
}

OpFoldResult SizeOp::fold(FoldAdaptor /*adaptor*/) {
  return getValue().isConstant() ? getSizeAttr(getContext(), getValue()) : Attribute();
}

LogicalResult ConcatOp::verify() {
  Shape shape(getShape(getType()));
  if (getDim() >= shape.size() || getInputs().empty())
    return emitOpError("needs inputs, and one of their dimensions");
  Size total = 0;
  for (Value input : getInputs()) {
    if (getShape(input).size() == shape.size())
      total += shape[getDim()] = getShape(input)[getDim()];
    if (getShape(input) != ArrayRef(shape))
      return emitOpError("needs inputs that differ from its result in that dimension alone");
  }
  if (total != getShape(getType())[getDim()])
    return emitOpError("must give a size of ") << total << " in that dimension";
  return success();
}

LogicalResult InsertSliceOp::verify() {
  ArrayRef<Size> part = getShape(getSource()), whole = getShape(getDest());
  if (!llvm::all_equal({part.size(), whole.size(), getOffsets().size(), getSteps().size()}))
    return emitOpError("needs tensors of one rank, and an offset and a step for each dimension");
  for (auto [size, limit, offset, step] : llvm::zip_equal(part, whole, getOffsets(), getSteps()))
    if (size != 0 &&
        (step.max() < 1 || offset.max() < 0 || (offset + (size - 1) * step - limit).min() >= 0))
      return emitOpError("needs a slice that lies in its destination, with positive steps");
  return success();
}

OpFoldResult InsertSliceOp::fold(FoldAdaptor /*adaptor*/) {
  if (getNumElements(getSource()) == 0)
    return getDest();
  return getSource().getType() == getType() ? getSource() : Value();
}

LogicalResult RelayoutOp::verify() {
  ArrayRef<Size> shape = getShape(getType());
  if (getStrides().size() != shape.size() ||
      llvm::any_of(getStrides(), [](Size stride) { return stride.hint() < 0; }) ||
      getSpan(shape, getStrides()).hint() > maxSpan || overlapsAtHints(shape, getStrides()))
    return emitOpError("needs a stride for each dimension, such that no elements overlap");
  return success();
}

Shape ReduceOp::getReducedShape() {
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
  Shape shape(getShape(getSource()));
  auto previous = static_cast<int64_t>(shape.size());
  for (int64_t dimension : llvm::reverse(getDimensions())) {
    if (dimension < 0 || dimension >= previous)
      return emitOpError("needs dimensions of its source, in ascending order");
    shape.erase(shape.begin() + dimension);
    previous = dimension;
  }
  if (getShape(getType()) != ArrayRef(shape))
    return emitOpError("must give ") << getTensorType(shape, getSource());
  return success();
}

LogicalResult ContractOp::verify() {
  ArrayRef<Size> terms = getShape(getLhs()), matrices = getMatrices();
  if (terms.empty() || terms.drop_back() != getShape(getType()))
    return emitOpError("must give the shape of its operands, without their last dimension");
  if (matrices.size() != 3 || llvm::any_of(matrices, [](Size size) { return size.max() < 1; }) ||
      getNumElements(matrices) != getNumElements(getResult()))
    return emitOpError("must give B x M x N sums, and at least one");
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
    ArrayRef<Size> strides = getSizes(layout);
    return strides.size() == getShape(result).size() && isDense(getShape(result), strides);
  };
  if (!isa<ConvolutionGradientAttr, FusedConvolutionAttr, AttentionPassAttr>(getRoutine()))
    return emitOpError("holds a routine that has an op of its own");
  if (getLayouts() && !llvm::equal(*getLayouts(), getResults(), fits))
    return emitOpError("needs dense strides for each result");
  return verifyLibraryCall(*this);
}

/// Turns a batch of matmuls that share one right-hand matrix into one matmul with more rows.
LogicalResult MatmulOp::canonicalize(MatmulOp op, PatternRewriter &rewriter) {
  ArrayRef<Size> lhs = getShape(op.getLhs()), rhs = getShape(op.getRhs());
  auto broadcast = op.getRhs().getDefiningOp<ViewOp>();
  if (lhs[0].max() <= 1 || !broadcast || broadcast.getMap().isFunctionOfDim(0))
    return failure();
  Location loc = op.getLoc();
  Size rows = lhs[0] * lhs[1];
  Value stacked = createReshape(rewriter, loc, op.getLhs(), {1, rows, lhs[2]});
  Value matrix = createView(rewriter, loc, broadcast.getSource(), {1, rhs[1], rhs[2]},
                            broadcast.getMap().getResults());
  Value product = MatmulOp::create(rewriter, loc, getTensorType({1, rows, rhs[2]}, op), stacked,
                                   matrix, op.getBias(), op.getRoutine());
  rewriter.replaceOp(op, createReshape(rewriter, loc, product, getShape(op)));
  return success();
}
