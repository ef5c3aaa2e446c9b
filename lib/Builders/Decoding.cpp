// Attention for a few queries, with the keys split among blocks ("flash decoding").

#include "cg/Builders/Attention.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg {
namespace {

/// The parts take blocks of this many keys in turn, so that all share whatever range is visible.
constexpr int64_t blockKeys = 32;
/// Each part is a warp, and this many saturate the memory system of a large GPU.
constexpr int64_t wantedWarps = 1024;
/// One warp takes fewer keys than this in less time than a second kernel would.
constexpr int64_t fewestSplitKeys = 129;
/// With fewer keys than this, skipping some does not pay for finding them.
constexpr int64_t fewestSkippedKeys = 1024;

int64_t chooseParts(Size heads, Size keys, Size rows) {
  // A cache that grows is longer in later calls.
  int64_t expected = std::min(keys.max(), std::max<int64_t>(4 * keys.hint(), 1024));
  int64_t warps = std::max<int64_t>((heads * ceilDiv(rows, AttendOp::blockStep)).hint(), 1);
  if (expected < fewestSplitKeys)
    return 1;
  return std::min(std::max<int64_t>(wantedWarps / warps, 1), ceilDiv(expected, blockKeys));
}

/// Repeats `tensor`, whose dimensions are the first of `shape`.
Value spread(ImplicitLocOpBuilder &b, Value tensor, ArrayRef<Size> shape) {
  return createBroadcast(
      b, b.getLoc(), tensor, shape,
      llvm::to_vector(llvm::seq<int64_t>(std::ssize(getShape(tensor)), std::ssize(shape))));
}

/// For each batch entry, the first block of keys that some query sees, and the end of the last.
std::array<Value, 2> findVisibleBlocks(ImplicitLocOpBuilder &b, Value bias) {
  // For cuDNN, PyTorch turns a boolean mask into the lowest f16, and not into -inf.
  constexpr double hidden = -65504;
  Shape shape(getShape(bias));
  Index index(b.getMultiDimIdentityMap(4).getResults());
  if (auto view = bias.getDefiningOp<ViewOp>())
    for (unsigned dimension : {1, 2})
      if (!view.getMap().isFunctionOfDim(dimension)) {
        shape[dimension] = 1;
        index[dimension] = b.getAffineConstantExpr(0);
      }
  bias = createView(b, b.getLoc(), bias, shape, index);
  Type i32 = b.getI32Type();
  Size blocks = ceilDiv(shape[3], blockKeys);
  Value largest = createReduce(b, b.getLoc(), Kind::maximumf,
                               createFloatCast(b, b.getLoc(), bias, b.getF32Type()), 3);
  auto findEdge = [&](bool isEnd) {
    Kind outermost = isEnd ? Kind::maxs : Kind::mins;
    Value edges = createMap(b, shape, bias, [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
      Scalar own = getPosition(nested, 3) / blockKeys + (isEnd ? 1 : 0);
      return select(in[0].to(b.getF32Type()) <= hidden, getInteger(nested, isEnd ? 0 : blocks), own)
          .to(i32);
    });
    // A softmax sees differences. So a low bias hides nothing, unless another key has a high one.
    Value ofRows = createMap(
        b, getShape(largest), {createReduce(b, b.getLoc(), outermost, edges, 3), largest},
        [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
          return select(in[1] > hidden / 2, in[0], getInteger(nested, isEnd ? blocks : 0).to(i32));
        });
    return shape[1] * shape[2] == 1 ? createReshape(b, b.getLoc(), ofRows, shape[0])
                                    : createReduce(b, b.getLoc(), outermost, ofRows, {1, 2});
  };
  return {findEdge(/*isEnd=*/false), findEdge(/*isEnd=*/true)};
}

/// `shape` is that of the scores, with the parts of each head as heads. `bias` may be null.
SmallVector<Value> listBlocks(ImplicitLocOpBuilder &b, ArrayRef<Size> shape, int64_t parts,
                              Value bias) {
  Size blocks = ceilDiv(shape[3], blockKeys);
  SmallVector<Value> edges;
  if (bias)
    llvm::append_range(edges, findVisibleBlocks(b, bias));
  using Entry = function_ref<Scalar(Scalar first, Scalar end)>;
  auto createList = [&](ArrayRef<Size> sizes, Entry getEntry) {
    auto inputs = llvm::map_to_vector(edges, [&](Value edge) { return spread(b, edge, sizes); });
    return createMap(b, sizes, inputs, [&](ImplicitLocOpBuilder &nested, ArrayRef<Scalar> in) {
      Type i32 = b.getI32Type();
      Scalar part = (getPosition(nested, 1) % getInteger(nested, parts)).to(i32);
      return getEntry(bias ? in[0] + part : part,
                      bias ? in[1] : getInteger(nested, blocks).to(i32));
    });
  };
  auto step = static_cast<double>(parts);
  Shape rows{shape[0], shape[1], 1};
  return {createList({shape[0], shape[1], 1, ceilDiv(blocks, parts)},
                     [&](Scalar first, Scalar) {
                       return first + getPosition(*first.b, 3).to(first.dtype) * step;
                     }),
          createList(rows,
                     [&](Scalar first, Scalar end) {
                       return maximum(end - first + (step - 1), end.like(0)) / step;
                     }),
          createZeros(b, b.getLoc(), getTensorType(rows, b.getI32Type()))};
}

/// Weighs the parts by their shares of the softmax. They are the last dimension of both tensors,
/// which have one shape so that a single kernel makes all three reductions.
Value combineParts(ImplicitLocOpBuilder &b, Value sums, Value logSumExps) {
  ArrayRef<Size> shape = getShape(sums);
  int64_t last = std::ssize(shape) - 1;
  Value largest = createReduce(b, b.getLoc(), Kind::maximumf, logSumExps, last);
  Value shares =
      createMap(b, shape, {logSumExps, spread(b, largest, shape)}, [](auto &, ArrayRef<Scalar> in) {
        return (in[0] - select(in[1] == -INFINITY, in[1].like(0), in[1])).apply<math::ExpOp>();
      });
  Value terms = createMap(b, shape, {sums, shares},
                          [](auto &, ArrayRef<Scalar> in) { return in[0] * in[1]; });
  Value sum = createReduce(b, b.getLoc(), Kind::addf, terms, last),
        total = createReduce(b, b.getLoc(), Kind::addf, shares, last);
  return createMap(b, shape.drop_back(), {sum, total}, [](auto &, ArrayRef<Scalar> in) {
    return in[0] / select(in[1] == 0, in[1].like(1), in[1]);
  });
}

} // namespace

Value TiledAttention::createDecoding(ImplicitLocOpBuilder &b) const {
  Location loc = b.getLoc();
  ArrayRef<Size> q = getShape(query), v = getShape(value);
  Size group = q[1] / v[1], rows = group * q[2];
  int64_t parts = chooseParts(v[0] * v[1], v[2], rows);
  Shape shape{v[0], v[1] * parts, rows, v[2]};
  ArrayRef<AffineExpr> i = b.getMultiDimIdentityMap(5).getResults();
  auto asRows = [&](Value tensor) {
    return createView(
        b, loc, tensor, {shape[0], shape[1], rows, getShape(tensor)[3]},
        {i[0], i[1].floorDiv(parts) * group + floorDiv(i[2], q[2]), i[2] % q[2], i[3]});
  };
  auto asColumns = [&](Value tensor) {
    return createView(b, loc, tensor, {shape[0], shape[1], v[2], getShape(tensor)[3]},
                      {i[0], i[1].floorDiv(parts), i[2], i[3]});
  };
  SmallVector<Value> inputs{
      ScoresOp::create(b, getTensorType(shape, b.getF32Type()), asRows(query), asColumns(key))};
  if (bias)
    inputs.push_back(asRows(bias));
  Value logits = createMap(b, shape, inputs, [&](auto &, ArrayRef<Scalar> in) {
    return bias ? in[0] * scale + in[1].to(in[0].dtype) : in[0] * scale;
  });

  Visibility visibility{.blockSize = {roundUp(rows, AttendOp::blockStep).hint(), blockKeys}};
  if (isCausal)
    visibility.mask = createMap(b, shape, {}, [&](ImplicitLocOpBuilder &nested, auto) {
      return getPosition(nested, 3) <= getPosition(nested, 2) % getInteger(nested, q[2]);
    });
  // A causal mask may hide the very key that made the others negligible.
  bool skips = bias && !isCausal && v[2].hint() >= fewestSkippedKeys;
  if (parts > 1 || skips)
    visibility.lists = listBlocks(b, shape, parts, skips ? bias : Value());
  AttendOp op =
      createAttend(b, logits, asColumns(value), /*hasSoftmax=*/true, /*factors=*/{}, visibility);

  Value sums = op.getSums().front();
  if (parts > 1) {
    Shape byPart{v[0], v[1], rows, v[3], parts};
    AffineExpr head = i[1] * parts + i[4];
    sums = combineParts(b, createView(b, loc, sums, byPart, {i[0], head, i[2], i[3]}),
                        createView(b, loc, op.getSummary(), byPart, {i[0], head, i[2]}));
  }
  return createReshape(b, loc, createFloatCast(b, loc, sums, getElementTypeOrSelf(query)),
                       {q[0], q[1], q[2], v[3]});
}

} // namespace cg
