// Arguments are read by their positions in PyTorch's schemas.

#include "cg/Dialect/Aten/ResultShapes.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;

namespace cg::aten {
namespace {

using Sizes = ArrayRef<Size>;
using Integers = SmallVector<int64_t>;

/// Reads the arguments of a call. One that is missing or of another kind makes it invalid.
class Rule {
public:
  explicit Rule(CallOp op) : op(op) {}

  Attribute get(size_t position) {
    ArrayRef<Attribute> arguments = op.getArguments().getValue();
    return position < arguments.size() ? arguments[position] : UnitAttr::get(op.getContext());
  }
  bool has(size_t position) { return !isa<UnitAttr>(get(position)); }

  /// A number has rank 0.
  Shape shape(Attribute argument, size_t leastRank = 0) {
    auto operand = dyn_cast<OperandAttr>(argument);
    Shape sizes(operand ? getShape(op.getTensors()[operand.getNumber()]) : Sizes());
    isValid &= sizes.size() >= leastRank;
    sizes.resize(std::max(sizes.size(), leastRank), 1);
    return sizes;
  }
  Shape shape(size_t position, size_t leastRank = 0) { return shape(get(position), leastRank); }

  Size size(Attribute argument) {
    if (auto flag = dyn_cast<BoolAttr>(argument))
      return flag.getValue();
    if (auto real = dyn_cast<FloatAttr>(argument);
        real && real.getValue().isInteger() && std::abs(real.getValueAsDouble()) <= maxSpan)
      return static_cast<int64_t>(real.getValueAsDouble());
    isValid &= isSizeAttr(argument);
    return isSizeAttr(argument) ? getSize(argument) : 1;
  }
  Size size(size_t position) { return size(get(position)); }
  Size step(size_t position) { return checkStep(size(position)); }

  ArrayRef<Attribute> list(size_t position) {
    auto items = dyn_cast<ArrayAttr>(get(position));
    return items           ? items.getValue()
           : has(position) ? op.getArguments().getValue().slice(position, 1)
                           : ArrayRef<Attribute>();
  }
  Shape sizes(size_t position) {
    return llvm::map_to_vector(list(position), [&](Attribute item) { return size(item); });
  }
  /// As in PyTorch, a single entry is repeated.
  Shape sizes(size_t position, size_t count) {
    Shape given = sizes(position);
    isValid &= given.size() == 1 || given.size() == count;
    given.resize(count, given.empty() ? 1 : given.front());
    return given;
  }

  Size checkStep(Size step) {
    isValid &= step.max() > 0;
    requireAtMost(1, step);
    return step.max() > 0 ? step : 1;
  }
  int64_t checkDimension(Size dimension, size_t rank) {
    auto count = static_cast<int64_t>(std::max<size_t>(rank, 1));
    isValid &= dimension.isConstant() && dimension.hint() >= -count && dimension.hint() < count;
    return llvm::mod(dimension.hint(), count);
  }
  int64_t dimension(size_t position, size_t rank) { return checkDimension(size(position), rank); }
  size_t getResultRank() { return op.getNumResults() ? getShape(op.getResult(0)).size() : 0; }

  void requireEqual(Size a, Size b) { found.equal.emplace_back(a, b); }
  void requireAtMost(Size a, Size b) { found.atMost.emplace_back(a, b); }
  /// Only a constant 1 is broadcast.
  Shape broadcast(Sizes a, Sizes b) {
    for (auto [x, y] : llvm::zip(llvm::reverse(a), llvm::reverse(b)))
      if (x != 1 && y != 1)
        requireEqual(x, y);
    return getBroadcastShape(a, b);
  }

  CallOp op;
  ResultShapes found;
  bool isValid = true;
};

/// One for each result. The last is repeated.
using Shapes = SmallVector<Shape, 2>;

Shape splice(Sizes shape, size_t first, size_t count, Sizes inserted) {
  return llvm::to_vector_of<Size>(llvm::concat<const Size>(
      shape.take_front(first), inserted, shape.drop_front(std::min(first + count, shape.size()))));
}

Shapes broadcastAll(Rule &rule) {
  Shape shape;
  for (Value tensor : rule.op.getTensors())
    shape = rule.broadcast(shape, getShape(tensor));
  return {shape};
}

/// One of `shape` may be -1, and takes what the others leave of `count`.
Shape divideAmong(Rule &rule, Size count, Shape shape) {
  if (Size *open = llvm::find(shape, -1); open != shape.end()) {
    *open = 1;
    Size others = getNumElements(shape);
    *open = count / (isKnownMultiple(count, others) ? others : rule.checkStep(others));
  }
  rule.requireEqual(count, getNumElements(shape));
  return shape;
}

Shapes reshape(Rule &rule) {
  return {divideAmong(rule, getNumElements(rule.shape(0)), rule.sizes(1))};
}

Shapes expand(Rule &rule) {
  Shape own = rule.shape(0), shape = isa<OperandAttr>(rule.get(1)) ? rule.shape(1) : rule.sizes(1);
  for (auto [size, given] : llvm::zip(llvm::reverse(shape), llvm::reverse(own)))
    size = size == -1 ? given : size;
  rule.broadcast(shape, own);
  return {shape};
}

/// The result's rank tells whether a symbolic size among the dimensions is 1.
Shapes squeeze(Rule &rule) {
  Shape own = rule.shape(0), shape;
  Integers chosen = llvm::map_to_vector(
      rule.sizes(1), [&](Size dimension) { return rule.checkDimension(dimension, own.size()); });
  bool dropsAll = rule.getResultRank() + chosen.size() == own.size() && rule.has(1);
  for (auto [dimension, size] : llvm::enumerate(own)) {
    if ((!rule.has(1) || llvm::is_contained(chosen, dimension)) && (size == 1 || dropsAll))
      rule.requireEqual(size, 1);
    else
      shape.push_back(size);
  }
  // A dimension that the export kept stays, though these inputs make it 1.
  return {rule.getResultRank() == own.size() ? own : shape};
}

Shapes flatten(Rule &rule) {
  Shape shape = rule.shape(0, 1);
  int64_t first = rule.dimension(1, shape.size());
  int64_t count = std::max(rule.dimension(2, shape.size()), first) - first + 1;
  return {splice(shape, first, count, getNumElements(Sizes(shape).slice(first, count)))};
}

Shapes unflatten(Rule &rule) {
  Shape shape = rule.shape(0, 1), parts = rule.sizes(2);
  int64_t along = rule.dimension(1, shape.size());
  if (rule.op.getCallee() == "prims.split_dim")
    parts.push_back(-1);
  return {splice(shape, along, 1, divideAmong(rule, shape[along], parts))};
}

Shapes permute(Rule &rule) {
  Shape own = rule.shape(0, 1);
  return {llvm::map_to_vector(
      rule.sizes(1), [&](Size each) { return own[rule.checkDimension(each, own.size())]; })};
}

Shapes transpose(Rule &rule) {
  Shape shape = rule.shape(0, 1);
  std::swap(shape[rule.has(1) ? rule.dimension(1, shape.size()) : 0],
            shape[rule.has(2) ? rule.dimension(2, shape.size()) : shape.size() - 1]);
  return {shape};
}

/// The arguments from `first` on are the dimension, the start, the end and the step.
Shape getSlice(Rule &rule, size_t first) {
  Shape shape = rule.shape(0, 1);
  Size &size = shape[rule.dimension(first, shape.size())];
  Size start = rule.has(first + 1) ? clampToSlice(rule.size(first + 1), size) : 0,
       end = rule.has(first + 2) ? clampToSlice(rule.size(first + 2), size) : size;
  size = ceilDiv(maximum(end - start, 0), minimum(rule.step(first + 3), maxSpan));
  return shape;
}

Shapes writeSlice(Rule &rule) {
  Shape slice = getSlice(rule, 2), source = rule.shape(1);
  for (auto [size, given] : llvm::zip(slice, source))
    rule.requireEqual(size, given);
  return {rule.shape(0)};
}

Shapes select(Rule &rule) {
  Shape shape = rule.shape(0, 1);
  int64_t along = rule.dimension(1, shape.size());
  rule.requireAtMost(-shape[along], rule.size(2));
  rule.requireAtMost(rule.size(2) + 1, shape[along]);
  return {splice(shape, along, 1, {})};
}

Shapes unbind(Rule &rule) {
  Shape shape = rule.shape(0, 1);
  int64_t along = rule.dimension(1, shape.size());
  rule.requireEqual(shape[along], rule.op.getNumResults());
  return {splice(shape, along, 1, {})};
}

Shapes split(Rule &rule) {
  Shape shape = rule.shape(0, 1), parts = rule.sizes(1, rule.op.getNumResults());
  int64_t along = rule.dimension(2, shape.size());
  Size left = shape[along];
  Shapes shapes;
  for (Size &part : parts) {
    if (&part == &parts.back() && !isa<ArrayAttr>(rule.get(1)))
      rule.requireAtMost(left, std::exchange(part, left));
    shapes.push_back(splice(shape, along, 1, part));
    left -= part;
  }
  rule.requireEqual(left, 0);
  return shapes;
}

Shapes takeDiagonal(Rule &rule) {
  Shape own = rule.shape(0, 2);
  Size offset = rule.size(1);
  int64_t first = rule.dimension(2, own.size()), second = rule.dimension(3, own.size());
  Shape shape = splice(splice(own, std::max(first, second), 1, {}), std::min(first, second), 1, {});
  shape.push_back(
      maximum(minimum(own[first] + minimum(offset, 0), own[second] - maximum(offset, 0)), 0));
  return {shape};
}

Shapes concatenate(Rule &rule) {
  size_t rank = rule.getResultRank();
  int64_t along = rule.dimension(1, rank);
  Shape shape;
  for (Attribute input : rule.list(0)) {
    Shape own = rule.shape(input, 1);
    // PyTorch skips an empty vector.
    if (own.size() != rank)
      continue;
    for (auto [dimension, size] : llvm::enumerate(shape))
      if (std::cmp_not_equal(dimension, along))
        rule.requireEqual(size, own[dimension]);
    shape = shape.empty() ? own : splice(shape, along, 1, shape[along] + own[along]);
  }
  return {shape};
}

Shapes pad(Rule &rule) {
  Shape amounts = rule.sizes(1), shape = rule.shape(0, (amounts.size() + 1) / 2);
  for (auto [position, amount] : llvm::enumerate(amounts))
    shape[shape.size() - 1 - position / 2] += amount;
  return {shape};
}

Shapes arange(Rule &rule) {
  StringRef overload = rule.op.getCallee().split('.').second;
  Size span = overload.empty() ? rule.size(0) : rule.size(1) - rule.size(0);
  Size step = overload == "start_step" ? rule.size(2) : 1, sign = step.max() < 0 ? -1 : 1;
  rule.requireAtMost(0, span * sign);
  return {{ceilDiv(span * sign, rule.checkStep(step * sign))}};
}

/// The result's rank tells whether the reduced dimensions stay.
Shapes reduce(Rule &rule, size_t position, bool needsElements) {
  Shape own = rule.shape(0), shape;
  Integers reduced = llvm::map_to_vector(
      rule.sizes(position), [&](Size each) { return rule.checkDimension(each, own.size()); });
  for (auto [dimension, size] : llvm::enumerate(own)) {
    bool isKept = !reduced.empty() && !llvm::is_contained(reduced, dimension);
    if (isKept || rule.getResultRank() == own.size())
      shape.push_back(isKept ? size : 1);
    if (!isKept && needsElements)
      rule.requireAtMost(1, size);
  }
  return {shape};
}

Shapes normalizeLayer(Rule &rule) {
  Shape row = rule.sizes(1), shape = rule.shape(0, row.size());
  rule.broadcast(shape, row);
  return {shape, splice(shape, shape.size() - row.size(), row.size(), Shape(row.size(), 1))};
}

Shapes takeTop(Rule &rule) {
  Shape shape = rule.shape(0, 1);
  Size &size = shape[rule.dimension(2, shape.size())];
  rule.requireAtMost(rule.size(1), size);
  size = rule.size(1);
  return {shape};
}

Shape multiply(Rule &rule, size_t first) {
  Shape lhs = rule.shape(first, 1), rhs = rule.shape(first + 1, 1);
  auto getBatch = [](Sizes shape) { return shape.drop_back(std::min<size_t>(shape.size(), 2)); };
  rule.requireEqual(lhs.back(), rhs[getBatch(rhs).size()]);
  Shape shape = rule.broadcast(getBatch(lhs), getBatch(rhs));
  if (lhs.size() > 1)
    shape.push_back(lhs[lhs.size() - 2]);
  if (rhs.size() > 1)
    shape.push_back(rhs.back());
  return shape;
}

Size countWindows(Rule &rule, Size size, Size kernel, Size stride, Size padding, Size dilation,
                  bool roundsUp) {
  stride = rule.checkStep(stride);
  Size room = size + 2 * padding - dilation * (kernel - 1) - 1;
  // The last window must start before the padding on the right.
  Size count = roundsUp ? minimum(ceilDiv(room, stride) + 1, ceilDiv(size + padding, stride))
                        : room / stride + 1;
  rule.requireAtMost(1, count);
  return count;
}

Shapes convolve(Rule &rule) {
  Shape shape = rule.shape(0, 3), filter = rule.shape(1, shape.size());
  size_t spatial = shape.size() - 2;
  Shape strides = rule.sizes(3, spatial), padding = rule.sizes(4, spatial),
        dilations = rule.sizes(5, spatial);
  bool isTransposed = rule.size(6) == 1;
  rule.requireEqual(shape[1], isTransposed ? filter[0] : filter[1] * rule.size(8));
  shape[1] = isTransposed ? filter[1] * rule.size(8) : filter[0];
  for (size_t i : llvm::seq(spatial)) {
    Size &size = shape[i + 2];
    rule.requireAtMost(1, size);
    size = isTransposed ? (size - 1) * strides[i] - 2 * padding[i] +
                              dilations[i] * (filter[i + 2] - 1) + rule.sizes(7, spatial)[i] + 1
                        : countWindows(rule, size, filter[i + 2], strides[i], padding[i],
                                       dilations[i], /*roundsUp=*/false);
  }
  return {shape};
}

Shapes pool(Rule &rule) {
  size_t spatial = rule.op.getCallee().contains("3d") ? 3 : 2;
  Shape shape = rule.shape(0, spatial), kernel = rule.sizes(1, spatial);
  MutableArrayRef<Size> image = MutableArrayRef(shape).take_back(spatial);
  for (Size size : image)
    rule.requireAtMost(1, size);
  if (rule.op.getCallee().contains("adaptive"))
    return {splice(shape, shape.size() - spatial, spatial, kernel)};
  bool isDilated = rule.op.getCallee().starts_with("max");
  Shape strides = rule.sizes(2).empty() ? kernel : rule.sizes(2, spatial),
        padding = rule.sizes(3, spatial),
        dilations = isDilated ? rule.sizes(4, spatial) : Shape(spatial, 1);
  for (auto [i, size] : llvm::enumerate(image))
    size = countWindows(rule, size, kernel[i], strides[i], padding[i], dilations[i],
                        rule.size(isDilated ? 5 : 4) == 1);
  return {shape};
}

/// NumPy's rule: the indices' dimensions replace adjacent indexed ones, and otherwise come first.
Shape selectAdvanced(Rule &rule) {
  ArrayRef<Attribute> indices = rule.list(1);
  Shape own = rule.shape(0, indices.size()), shape, joint;
  Integers indexed;
  for (auto [dimension, size] : llvm::enumerate(own)) {
    if (dimension >= indices.size() || isa<UnitAttr>(indices[dimension])) {
      shape.push_back(size);
      continue;
    }
    indexed.push_back(static_cast<int64_t>(dimension));
    joint = rule.broadcast(joint, rule.shape(indices[dimension]));
  }
  bool areAdjacent = !indexed.empty() && indexed.back() - indexed.front() < std::ssize(indexed);
  return splice(shape, areAdjacent ? indexed.front() : 0, 0, joint);
}

Shape selectSlices(Rule &rule) {
  Shape shape = rule.shape(0, 1);
  return splice(shape, rule.dimension(1, shape.size()), 1, getNumElements(rule.shape(2)));
}

/// The index of a gather or a scatter may be smaller than the tensor, in the other dimensions.
Shape selectElements(Rule &rule) {
  Shape own = rule.shape(0), index = rule.shape(2);
  for (size_t dimension : llvm::seq(std::min(own.size(), index.size())))
    if (std::cmp_not_equal(dimension, rule.dimension(1, own.size())))
      rule.requireAtMost(index[dimension], own[dimension]);
  return index;
}

Shapes scatterElements(Rule &rule) {
  Shape index = selectElements(rule), values = rule.shape(3);
  for (auto [used, given] : llvm::zip(index, values))
    rule.requireAtMost(used, given);
  return {rule.shape(0)};
}

Shapes attend(Rule &rule) {
  Shape query = rule.shape(0, 4), key = rule.shape(1, 4), value = rule.shape(2, 4);
  rule.requireEqual(query[0], key[0]);
  rule.requireEqual(query[3], key[3]);
  for (size_t dimension : llvm::seq<size_t>(3))
    rule.requireEqual(key[dimension], value[dimension]);
  return {{query[0], query[1], query[2], value[3]}, {query[0], query[1], query[2]}};
}

bool isPointwise(StringRef callee) {
  constexpr StringLiteral operators =
      "__lshift__ __rshift__ abs acos acosh add angle asin asinh atan atan2 atanh bitwise_and "
      "bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil cg.ceil "
      "cg.complex cg.divide cg.imag cg.isclose cg.isfinite cg.real clamp clamp_max clamp_min "
      "copysign cos cosh digamma div eq erf erfc erfinv exp exp2 expm1 floor floor_divide fmax "
      "fmin fmod frac ge gelu gelu_backward gt hardtanh hypot i0 isinf isnan le leaky_relu lerp "
      "lgamma log log10 log1p log2 logical_and logical_not logical_or logical_xor lt masked_fill "
      "maximum minimum mul ne neg polygamma pow prims.add prims.div prims.erfcx prims.fma "
      "prims.mul prims.round prims.sub prims.where reciprocal relu remainder round rsqrt rsub sgn "
      "sigmoid sign signbit silu silu_backward sin sinh sqrt sub tan tanh trunc where";
  auto names = llvm::split(operators, ' ');
  return callee.starts_with("special_") || llvm::is_contained(names, callee) ||
         llvm::is_contained(names, callee.split('.').first);
}

using Formula = Shapes (*)(Rule &);

// The shapes that an expression of `rule` gives.
#define SHAPES(...) [](Rule &rule) -> Shapes { return __VA_ARGS__; }

const llvm::StringMap<Formula> &getFormulas() {
  static const llvm::StringMap<Formula>
      byCallee =
          [] {
            llvm::StringMap<Formula> map;
            for (auto [callees, formula] : std::initializer_list<std::pair<StringRef, Formula>>{
             {"clone _to_copy lift_fresh_copy prims.clone prims.convert_element_type view.dtype "
              "copy full_like fill.Scalar fill.Tensor prims.fill empty_like zero zeros_like "
              "ones_like flip roll prims.rev cumsum cumprod cummax cummin _softmax _log_softmax sort "
              "sort.stable cg.quantize cg.quantize_channels cg.dequantize cg.dequantize_channels "
"cg.uniform cg.diagonal_scatter",
              SHAPES({rule.shape(0)})},
             {"full zeros ones empty.memory_format empty_strided empty_permuted prims.iota",
              SHAPES({rule.sizes(0)})},
             {"new_full new_zeros new_ones new_empty new_empty_strided", SHAPES({rule.sizes(1)})},
             {"arange arange.start arange.start_step", arange},
             {"view reshape _unsafe_view view_copy", reshape},
             {"cg.broadcast", expand},
             {"unsqueeze",
              SHAPES({splice(rule.shape(0), rule.dimension(1, rule.shape(0).size() + 1), 0, {1})})},
             {"squeeze squeeze.dim squeeze.dims prims.squeeze", squeeze},
             {"flatten.using_ints prims.collapse", flatten},
             {"unflatten.int prims.split_dim", unflatten},
             {"permute permute_copy", permute},
             {"t transpose.int", transpose},
             {"slice.Tensor", SHAPES({getSlice(rule, 1)})},
             {"cg.slice_scatter", writeSlice},
             {"select.int", select},
             {"unbind.int unbind_copy.int", unbind},
             {"split.Tensor split_with_sizes", split},
             {"diagonal", takeDiagonal},
             {"cat prims.cat", concatenate},
             {"constant_pad_nd", pad},
             {"sum.dim_IntList prod.dim_int mean.dim var.correction var_mean.correction any.dim "
              "any.dims all.dim all.dims",
              SHAPES(reduce(rule, 1, /*needsElements=*/false))},
             {"max min amax amin max.dim min.dim argmax argmin",
              SHAPES(reduce(rule, 1, /*needsElements=*/true))},
             {"linalg_vector_norm", SHAPES(reduce(rule, 2, /*needsElements=*/false))},
             {"native_layer_norm", normalizeLayer},
             {"topk", takeTop},
             {"mm bmm matmul", SHAPES({multiply(rule, 0)})},
             {"addmm baddbmm", SHAPES({rule.broadcast(multiply(rule, 1), rule.shape(0))})},
             {"convolution", convolve},
             {"max_pool2d max_pool2d_with_indices max_pool3d max_pool3d_with_indices avg_pool2d "
              "avg_pool3d adaptive_max_pool2d adaptive_max_pool3d _adaptive_avg_pool2d "
              "_adaptive_avg_pool3d",
              pool},
             {"index.Tensor _unsafe_index.Tensor", SHAPES({selectAdvanced(rule)})},
             {"index_put _unsafe_index_put _index_put_impl",
              [](Rule &rule) -> Shapes {
                rule.broadcast(selectAdvanced(rule), rule.shape(2));
                return {rule.shape(0)};
              }},
             {"index_select", SHAPES({selectSlices(rule)})},
             {"index_copy index_add",
              [](Rule &rule) -> Shapes {
                rule.broadcast(selectSlices(rule), rule.shape(3));
                return {rule.shape(0)};
              }},
             {"gather", SHAPES({selectElements(rule)})},
             {"scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_add cg.scatter_reduce",
              scatterElements},
             {"embedding", SHAPES({splice(rule.shape(0, 1), 0, 1, rule.shape(1))})},
             {"nonzero_static", SHAPES({{rule.size(1), rule.shape(0).size()}})},
             {"_scaled_dot_product_flash_attention_for_cpu", attend}})
              for (StringRef callee : llvm::split(callees, ' '))
                map[callee] = formula;
            return map;
          }();
  return byCallee;
}

} // namespace

Shape getBroadcastShape(Sizes a, Sizes b) {
  Shape joint(a);
  joint.insert(joint.begin(), std::max(a.size(), b.size()) - a.size(), 1);
  for (auto [size, other] : llvm::zip(llvm::reverse(joint), llvm::reverse(b)))
    size = size == 1 ? other : size;
  return joint;
}

Size clampToSlice(Size index, Size size) {
  if (index.isConstant() && std::abs(index.hint()) >= maxSpan)
    return index.hint() < 0 ? 0 : size;
  Size isFromEnd = minimum(maximum(-index, 0), 1);
  return minimum(maximum(index + isFromEnd * size, 0), size);
}

std::optional<Size> getQueriedSize(CallOp op) {
  if (op.getCallee() != "size.int" && op.getCallee() != "numel")
    return std::nullopt;
  Rule rule(op);
  Shape shape = rule.shape(0, rule.has(1) ? 1 : 0);
  Size size = rule.has(1) ? shape[rule.dimension(1, shape.size())] : getNumElements(shape);
  return rule.isValid ? std::optional(size) : std::nullopt;
}

std::optional<ResultShapes> inferResultShapes(CallOp op) {
  Formula formula =
      isPointwise(op.getCallee()) ? broadcastAll : getFormulas().lookup(op.getCallee());
  if (!formula)
    return std::nullopt;
  Rule rule(op);
  Shapes shapes = formula(rule);
  if (!rule.isValid || shapes.empty())
    return std::nullopt;
  shapes.resize(op.getNumResults(), Shape(shapes.back()));
  rule.found.shapes.assign(shapes.begin(), shapes.end());
  return rule.found;
}

} // namespace cg::aten
