// Operators that read or write at indices that tensors give.

#include "Selection.h"
#include "cg/Analysis/Checks.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Element.h"
#include "cg/Analysis/Reductions.h"
#include "cg/Builders/Tensors.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using Kind = arith::AtomicRMWKind;

namespace cg::aten {
namespace {

Tensor checkIndex(Call &call, Tensor index, Size size, const Twine &dimension) {
  return call.map(call.convert(index, call.b.getI64Type()), [&](Scalars in) {
    Scalar fits = (in[0] >= 0) & (in[0] < getInteger(*in[0].b, size));
    cf::AssertOp::create(*fits.b, fits.value,
                         ("index out of range for " + dimension + " of size " + size.str()).str());
    return in[0];
  });
}

/// Whether `index` has been clamped to `[0, size)`, and so needs no check.
bool isClamped(Tensor index, Size size) {
  IndexSpace space(index.value.getContext());
  Element outer(space, index.value, space.addVariables(index.getShape()));
  auto getConstant = [](const Element &element) {
    auto constant = dyn_cast_if_present<IntegerAttr>(element.fold());
    return constant ? constant.getInt() : -1;
  };
  return outer.get<arith::MinSIOp>() && outer[0].get<arith::MaxSIOp>() &&
         getConstant(outer[0][1]) >= 0 && getConstant(outer[1]) >= 0 &&
         getConstant(outer[1]) < size.min();
}

Results gather(Call &call, Tensor source, Selection selection) {
  // A gather with checks is stored unless one user reads all of it. For whole matrices, as of
  // experts, the few indices are better checked by themselves.
  constexpr int64_t fewestMatrixElements = 1 << 14;
  size_t rank = selection.shape.size();
  auto view = selection.indices.size() == 1 && source.getRank() == 3 && rank >= 2
                  ? selection.indices[0].value.getDefiningOp<ViewOp>()
                  : nullptr;
  bool takesMatrices =
      view && selection.index[0] == call.b.getAffineDimExpr(rank) &&
      !view.getMap().isFunctionOfDim(rank - 1) && !view.getMap().isFunctionOfDim(rank - 2) &&
      source.getSize().min() > 0 &&
      getNumElements(Sizes(selection.shape).take_back(2)).min() >= fewestMatrixElements;
  bool isInRange = std::ranges::equal(selection.indices, selection.limits, isClamped);
  if (takesMatrices && !isInRange) {
    Shape few(selection.shape);
    few[rank - 1] = few[rank - 2] = 1;
    Tensor chosen = call.view(selection.indices[0], few, call.getVariables(rank));
    selection.indices[0] = call.broadcast(
        checkIndex(call, chosen, source.getShape()[0], "dimension 0"), selection.shape);
  }
  return {call.map(
      selection.shape, selection.indices, [&](ImplicitLocOpBuilder &b, Scalars in) -> Scalar {
        auto coordinates = llvm::map_to_vector(selection.index, [&](AffineExpr expr) -> Value {
          size_t variable = cast<AffineDimExpr>(expr).getPosition();
          if (variable < rank)
            return linalg::IndexOp::create(b, variable);
          return arith::IndexCastOp::create(b, b.getIndexType(), in[variable - rank].value);
        });
        auto read = tensor::ExtractOp::create(b, source.value, coordinates);
        if (takesMatrices || isInRange)
          read->setAttr(uncheckedAttrName, b.getUnitAttr());
        return {&b, read, source.dtype};
      })};
}

Results scatter(Call &call, Tensor target, const Selection &selection, Tensor values,
                std::optional<Kind> combiner) {
  if (getNumElements(selection.shape) == 0)
    return {target};
  values = call.convert(values, target.dtype);
  // A running sum in bf16 stops growing at 256 times its terms. Eager's `index_add` has that fault,
  // so it may go on updating a large tensor in place; a gradient starts from zeros.
  bool isWide = call.op.getCallee().contains("index_put") || call.op.getOrdered() ||
                getSplatValue(target.value);
  if (combiner == Kind::addf && isHalf(target.dtype) && isWide)
    target = call.convert(target, getAccumulatorType(target.dtype));
  values = call.broadcast(call.convert(values, target.dtype), selection.shape);
  bool isOrdered = call.op.getOrdered() || call.isOnCpu();
  // Without an atomic, a scatter takes its values one by one too.
  if (call.op.getOrdered() || (!isOrdered && combiner && !hasAtomic(*combiner, target.dtype)))
    if (Tensor result = scatterBySegments(call, target, selection, values, combiner))
      return {result};
  if (!isOrdered && combiner)
    if (Tensor result = addIntoCopies(call, target, selection, values, *combiner))
      return {result};
  return {selection.scatter(call, target, values, combiner, isOrdered)};
}

Tensor atLeastOneDimension(Call &call, Tensor x) {
  return x.getRank() == 0 ? call.reshape(x, {1}) : x;
}

/// NumPy's rule: the indices' dimensions replace adjacent indexed ones, and otherwise come first.
Selection selectAdvanced(Call &call, Tensor source, SmallVector<Tensor> indices) {
  Integers indexed;
  Shape joint;
  for (auto [dimension, index] : llvm::enumerate(indices)) {
    if (!index)
      continue;
    if (index.dtype.getIntOrFloatBitWidth() <= 8 || index.isFloat() ||
        std::cmp_greater_equal(dimension, source.getRank()))
      call.refuse("it has a mask, or too many indices");
    indexed.push_back(static_cast<int64_t>(dimension));
    joint = getBroadcastShape(index.getShape(), joint);
  }
  indices.resize(source.getRank());
  bool areAdjacent = !indexed.empty() && indexed.back() - indexed.front() < std::ssize(indexed);
  size_t first = areAdjacent ? indexed.front() : 0;

  Selection selection;
  for (auto [size, index] : llvm::zip_equal(source.getShape(), indices))
    if (!index)
      selection.shape.push_back(size);
  selection.shape.insert(selection.shape.begin() + first, joint.begin(), joint.end());
  size_t kept = 0;
  for (auto [size, index] : llvm::zip_equal(source.getShape(), indices)) {
    if (!index) {
      selection.follow(call, kept < first ? kept : kept + joint.size());
      ++kept;
      continue;
    }
    Tensor wrapped = call.map(index, [&](Scalars in) {
      Scalar position = in[0].to(call.b.getI64Type());
      return select(position < 0, position + getInteger(*position.b, size), position);
    });
    selection.choose(call, call.broadcast(wrapped, joint), first, size);
  }
  return selection;
}

/// As `index_select`: the dimensions of `chosen` replace one of the source.
Selection selectSlices(Call &call, Tensor source, int64_t along, Tensor chosen) {
  Selection selection{Shape(source.getShape())};
  selection.shape.insert(selection.shape.erase(selection.shape.begin() + along),
                         chosen.getShape().begin(), chosen.getShape().end());
  for (int64_t dimension : llvm::seq(source.getRank())) {
    if (dimension == along)
      selection.choose(call, chosen, along, source.getShape()[along]);
    else
      selection.follow(call, dimension < along ? dimension : dimension + chosen.getRank() - 1);
  }
  return selection;
}

/// As `gather`: `chosen` gives one coordinate of each element.
Selection selectElements(Call &call, Tensor source, int64_t along, Tensor chosen) {
  chosen = atLeastOneDimension(call, chosen);
  Selection selection{Shape(chosen.getShape())};
  if (chosen.getRank() != source.getRank()) {
    if (chosen.getSize() != 0)
      call.refuse("its ranks do not agree");
    return selection;
  }
  for (int64_t dimension : llvm::seq(source.getRank())) {
    if (dimension == along) {
      selection.choose(call, chosen, 0, source.getShape()[along]);
      continue;
    }
    if (chosen.getSize() != 0)
      call.require(source.getShape()[dimension] - selection.shape[dimension],
                   "its index is larger than its tensor");
    selection.follow(call, dimension);
  }
  return selection;
}

Results gatherBy(Call &call, decltype(selectSlices) selectBy) {
  Tensor source = atLeastOneDimension(call, call.tensor("self"));
  return gather(call, source, selectBy(call, source, call.dimension("dim"), call.tensor("index")));
}

/// A one-hot scatter is a comparison, which fuses with its users.
Tensor replaceOneEach(Call &call, Tensor target, Tensor value) {
  int64_t along = call.dimension("dim");
  Tensor chosen = checkIndex(call, call.tensor("index"), target.getShape()[along], "a dimension");
  return call.map(target.getShape(), {target, chosen, value},
                  [&](ImplicitLocOpBuilder &b, Scalars in) {
                    return select(getPosition(b, along) == in[1], in[2].to(target.dtype), in[0]);
                  });
}

Results scatterElements(Call &call, std::optional<Kind> combiner) {
  Tensor target = atLeastOneDimension(call, call.tensor("self")), values = call.tensor("src");
  Shape oneEach(target.getShape());
  oneEach[call.dimension("dim")] = 1;
  if (!combiner && values.getRank() == 0 && call.tensor("index").getShape() == Sizes(oneEach))
    return {replaceOneEach(call, target, values)};
  Selection selection = selectElements(call, target, call.dimension("dim"), call.tensor("index"));
  if (values.getRank() == std::ssize(selection.shape) && getNumElements(selection.shape) != 0) {
    for (auto [given, used] : llvm::zip_equal(values.getShape(), selection.shape))
      call.require(given - used, "its index is larger than its source");
    values = call.view(values, selection.shape, call.getVariables(values.getRank()));
  }
  return scatter(call, target, selection, values, combiner);
}

Results scatterSlices(Call &call, Tensor values, std::optional<Kind> combiner) {
  Tensor target = atLeastOneDimension(call, call.tensor("self"));
  Selection selection = selectSlices(call, target, call.dimension("dim"),
                                     atLeastOneDimension(call, call.tensor("index")));
  return scatter(call, target, selection, values, combiner);
}

Results addSlices(Call &call) {
  Tensor scaled = call.map({call.tensor("source"), call.tensor("alpha")}, [](Scalars in) {
    Type wide = getAccumulatorType(in[0].dtype);
    return in[0].to(wide) * in[1].to(wide);
  });
  return scatterSlices(call, scaled, getSumKind(call.getDtype()));
}

Kind getCombiner(Call &call) {
  StringRef name = call.text("reduce");
  if (name == "amax" || name == "amin")
    return getExtremumKind(call.getDtype(), name == "amax");
  if (name != "add" && name != "multiply")
    call.refuse("it combines values in an unknown way");
  return name == "add" ? getSumKind(call.getDtype()) : getProductKind(call.getDtype());
}

Results scatterReduce(Call &call) {
  Tensor target = atLeastOneDimension(call, call.tensor("self"));
  StringRef name = call.text("reduce");
  bool isSum = name == "sum" || name == "mean", includesSelf = call.integer("include_self") != 0;
  Kind kind = isSum            ? getSumKind(target.dtype)
              : name == "prod" ? getProductKind(target.dtype)
                               : getCombiner(call);
  Selection selection = selectElements(call, target, call.dimension("dim"), call.tensor("index"));
  Tensor values = atLeastOneDimension(call, call.tensor("src"));
  if (values.getRank() != std::ssize(selection.shape))
    return call.refuse("its sizes do not agree");
  for (auto [given, used] : llvm::zip_equal(values.getShape(), selection.shape))
    call.require(given - used, "its index is larger than its source");
  values = call.view(values, selection.shape, call.getVariables(values.getRank()));
  if (!call.refusal.empty())
    return {};
  // Any of its own values may start an extremum.
  if (!includesSelf)
    target = scatter(call, target, selection,
                     isSum || name == "prod" ? call.full({}, target.dtype, isSum ? 0 : 1) : values,
                     std::nullopt)[0];
  Tensor total = scatter(call, target, selection, values, kind)[0];
  if (name != "mean")
    return {total};
  Type i64 = call.b.getI64Type();
  Tensor counts = scatter(call, call.full(target.getShape(), i64, includesSelf ? 1 : 0), selection,
                          call.full({}, i64, 1), Kind::addi)[0];
  return {call.map({total, counts}, [](Scalars in) {
    Scalar count = maximum(in[1], in[1].like(1));
    if (in[0].isFloat())
      return in[0] / count.to(in[0].dtype);
    return in[0].to(count.dtype).apply<arith::FloorDivSIOp>(count);
  })};
}

/// Each non-zero element writes its position at its rank among them. The others go to a spare row.
Results findNonZero(Call &call) {
  Tensor x = call.tensor("self");
  Type i64 = call.b.getI64Type();
  if (call.getShape().size() != 2 || call.getShape()[1] != x.getRank())
    return call.refuse("its sizes do not agree");
  Size count = call.getShape()[0];
  if (x.getSize() == 0)
    return {call.broadcast(call.tensor("fill_value"), call.getShape())};
  Tensor flags = call.convert(call.convert(call.reshape(x, x.getSize()), call.b.getI1Type()), i64);
  Tensor ranks = flags.with(createScan(call.b, call.b.getLoc(), getSumKind(i64), flags.value, 0));
  Tensor rows = call.map({flags, ranks}, [&](Scalars in) {
    Scalar spare = getInteger(*in[0].b, count);
    return select(in[0] != 0, minimum(in[1] - 1, spare), spare);
  });
  Strides strides = getRowMajorStrides(x.getShape());
  Tensor coordinates =
      call.map({x.getSize(), x.getRank()}, {}, [&](ImplicitLocOpBuilder &b, Scalars) {
        Scalar coordinate = getInteger(b, 0);
        for (auto [dimension, size, stride] : llvm::enumerate(x.getShape(), strides))
          coordinate =
              select(getPosition(b, 1) == static_cast<double>(dimension),
                     getPosition(b, 0) / getInteger(b, stride) % getInteger(b, size), coordinate);
        return coordinate;
      });
  Tensor table = call.broadcast(call.tensor("fill_value"), {count + 1, x.getRank()});
  Results filled =
      scatter(call, table, selectSlices(call, table, 0, rows), coordinates, std::nullopt);
  return {call.view(filled[0], call.getShape(), call.getVariables(2))};
}

} // namespace

void addIndexing(Lowerings &table) {
  table.insert(
      table.end(),
      {
          {"index.Tensor _unsafe_index.Tensor", "Tensor self, Tensor[] indices",
           [](Call &call) {
             return gather(call, call.tensor("self"),
                           selectAdvanced(call, call.tensor("self"), call.list("indices")));
           }},
          {"index_select", "Tensor self, dim dim, Tensor index",
           [](Call &call) { return gatherBy(call, selectSlices); }},
          {"gather", "Tensor self, dim dim, Tensor index, any sparse_grad",
           [](Call &call) { return gatherBy(call, selectElements); }},
          {"embedding", "Tensor weight, Tensor indices, ...",
           [](Call &call) {
             Tensor weight = atLeastOneDimension(call, call.tensor("weight"));
             return gather(call, weight, selectSlices(call, weight, 0, call.tensor("indices")));
           }},
          {"index_put _unsafe_index_put _index_put_impl",
           "Tensor self, Tensor[] indices, Tensor values, bool accumulate, ...",
           [](Call &call) {
             return scatter(call, call.tensor("self"),
                            selectAdvanced(call, call.tensor("self"), call.list("indices")),
                            call.tensor("values"),
                            call.integer("accumulate") ? std::optional(getSumKind(call.getDtype()))
                                                       : std::nullopt);
           }},
          {"index_copy", "Tensor self, dim dim, Tensor index, Tensor source",
           [](Call &call) { return scatterSlices(call, call.tensor("source"), std::nullopt); }},
          {"index_add", "Tensor self, dim dim, Tensor index, Tensor source, Operand alpha",
           addSlices},
          {"scatter.src scatter.value", "Tensor self, dim dim, Tensor index, Operand src",
           [](Call &call) { return scatterElements(call, std::nullopt); }},
          {"scatter.reduce scatter.value_reduce",
           "Tensor self, dim dim, Tensor index, Operand src, str reduce",
           [](Call &call) { return scatterElements(call, getCombiner(call)); }},
          {"cg.scatter_combine", "Tensor self, dim dim, Tensor index, Tensor src, str reduce",
           [](Call &call) { return scatterElements(call, getCombiner(call)); }},
          {"cg.scatter_reduce",
           "Tensor self, dim dim, Tensor index, Tensor src, str reduce, bool include_self",
           scatterReduce},
          {"scatter_add", "Tensor self, dim dim, Tensor index, Tensor src",
           [](Call &call) { return scatterElements(call, getSumKind(call.getDtype())); }},
          {"nonzero_static", "Tensor self, int size, int fill_value", findNonZero},
      });
}

} // namespace cg::aten
