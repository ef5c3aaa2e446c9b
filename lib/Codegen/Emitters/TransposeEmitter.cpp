// The emitter for elementwise kernels with transposed inputs. A block copies a tile of each such
// input through shared memory, so that both the loads and the stores coalesce.

#include "Emitters.h"
#include "ScalarOps.h"
#include "cg/Analysis/Layout.h"

#include <numeric>

using namespace mlir;

namespace cg {
namespace {

constexpr int64_t threads = 256;
constexpr int64_t sharedBytes = 44 << 10;
/// The smallest extent worth tiling: along a shorter axis, most of a tile would be empty.
constexpr int64_t shortestSide = 8;
constexpr int64_t fewestElements = 4096;
/// The most that a tile of 1,024 elements takes, when its lines are short and padded.
constexpr int64_t mostPaddedElements = 1536;

/// A view of the results, in memory order, as `[outer, across, along]`. The results are contiguous
/// in `along`, and the transposed inputs in `across`.
struct Axes {
  Size across, along;
  bool operator==(const Axes &) const = default;
};

/// Finds the axes in which an input is transposed, if it is. `address` is the input's address as a
/// function of the results' memory `offset`. A transpose shows as a term `offset floordiv along`,
/// possibly `mod across`, with coefficient 1.
std::optional<Axes> findAxes(IndexSpace &space, AffineExpr address, AffineExpr offset, Size size) {
  for (auto [atom, coefficient] : space.getLinearForm(address).terms) {
    bool wraps = atom.getKind() == AffineExprKind::Mod;
    AffineExpr quotient = wraps ? cast<AffineBinaryOpExpr>(atom).getLHS() : atom;
    if (coefficient != 1 || quotient.getKind() != AffineExprKind::FloorDiv ||
        cast<AffineBinaryOpExpr>(quotient).getLHS() != offset)
      continue;
    Axes axes{wraps ? getDivisor(atom) : size / getDivisor(quotient), getDivisor(quotient)};
    if (std::min(axes.across.hint(), axes.along.hint()) >= shortestSide &&
        isKnownMultiple(size, axes.across * axes.along) &&
        std::abs(space.getFirstStep(address, offset)) > 1)
      return axes;
  }
  return std::nullopt;
}

/// A read that goes through a tile in shared memory. `index` is a function of the results' offset.
struct TiledRead {
  Value tensor;
  Index index;
  Value tile;
};

class TransposeEmitter {
public:
  explicit TransposeEmitter(KernelBuilder &kernel)
      : kernel(kernel), indices(kernel.indices), size(getNumElements(kernel.getResults().front())),
        offset(indices.addVariable(size)) {}

  bool run() {
    if (size.hint() < fewestElements)
      return false;
    findReads();
    if (reads.empty())
      return false;
    Size tilesAlong = ceilDiv(axes.along, sideAlong),
         tilesAcross = ceilDiv(axes.across, sideAcross);
    Size outer = size / (axes.across * axes.along);
    kernel.beginGrid("transpose", outer * tilesAcross * tilesAlong, threads);
    tile = indices.unflatten(kernel.block, {outer, tilesAcross, tilesAlong});
    for (TiledRead &read : reads)
      read.tile = kernel.addShared(getStorageType(getElementTypeOrSelf(read.tensor)),
                                   sideAlong * getPitch(read));

    forEachVector(/*lanesRunAlong=*/false, [&](const Spot &spot) {
      for (TiledRead &read : reads) {
        Value element = kernel.elements.emit(read.tensor, getIndex(read, spot));
        kernel.elements.store(read.tile, getBytes(read.tensor), getSharedAddress(read, spot),
                              toStorage(kernel.b, element, getElementTypeOrSelf(read.tensor)));
      }
    });
    gpu::BarrierOp::create(kernel.b);
    forEachVector(/*lanesRunAlong=*/true, [&](const Spot &spot) {
      for (TiledRead &read : reads) {
        Value stored =
            kernel.elements.load(read.tile, getBytes(read.tensor), getSharedAddress(read, spot));
        kernel.elements.supply(read.tensor, getIndex(read, spot),
                               fromStorage(kernel.b, stored, getElementTypeOrSelf(read.tensor)));
      }
      kernel.emitIf(spot.isValid, [&] {
        kernel.storeIf({},
                       kernel.computeResults(size, kernel.getPositionInStoreOrder(spot.offset)));
      });
    });
    return true;
  }

private:
  /// A position in the tile, and the offset in the results that it corresponds to.
  struct Spot {
    AffineExpr across, along, offset;
    SmallVector<Value, 3> isValid;
  };

  static int64_t getBytes(Value tensor) { return getElementBytes(getElementTypeOrSelf(tensor)); }

  /// Pads each line of the tile by at least 32 bits, to spread a column over the memory banks.
  int64_t getPitch(const TiledRead &read) const {
    return sideAcross + ceilDiv(4, getBytes(read.tensor));
  }

  AffineExpr getSharedAddress(const TiledRead &read, const Spot &spot) {
    return indices.simplify(spot.along * getPitch(read) + spot.across);
  }

  Index getIndex(const TiledRead &read, const Spot &spot) {
    return llvm::map_to_vector(
        read.index, [&](AffineExpr e) { return indices.simplify(e.replace(offset, spot.offset)); });
  }

  void findReads() {
    AffineExpr position = kernel.getPositionInStoreOrder(offset);
    int64_t bytes = 0;
    for (Value result : kernel.getResults()) {
      for (Read &read : collectReads(indices, result, indices.unflatten(position, getShape(result)),
                                     [](Value) { return false; })) {
        std::optional<Axes> found =
            findAxes(indices, indices.linearize(read.index, getStrides(read.tensor)), offset, size);
        bool isKnown = llvm::any_of(reads, [&](const TiledRead &other) {
          return other.tensor == read.tensor && other.index == read.index;
        });
        if (!read.isRegular || !found || isKnown || (!reads.empty() && *found != axes) ||
            (bytes + getBytes(read.tensor)) * mostPaddedElements > sharedBytes)
          continue;
        axes = *found;
        bytes += getBytes(read.tensor);
        reads.push_back({read.tensor, read.index, nullptr});
      }
    }
    bool isLarge = size.hint() >= 8 * kernel.chip.getSaturatingThreads() && bytes <= 4;
    chooseSides(isLarge ? 64 : 32);
    // A line that ends within a sector of memory makes the cache read that sector first, so lines
    // that are not aligned must be long.
    constexpr int64_t longLine = 256, sectorBytes = 32;
    if (isLarge && sideAcross == sideAlong && axes.along.hint() >= 2 * longLine &&
        !isKnownMultiple(axes.along * bytes, sectorBytes / 2)) {
      sideAlong = longLine;
      sideAcross = 32;
    }
  }

  /// An axis that is shorter than `side`, such as a filter's taps, fits exactly, and the tile grows
  /// along the other.
  void chooseSides(int64_t side) {
    sideAcross = sideAlong = side;
    bool isAcrossShorter = axes.across.max() < axes.along.max();
    Size shorter = isAcrossShorter ? axes.across : axes.along;
    if (reads.empty() || !shorter.isConstant() || shorter.max() >= side)
      return;
    Size longer = isAcrossShorter ? axes.along : axes.across;
    sideAcross = shorter.max();
    sideAlong = std::min<int64_t>(llvm::bit_floor<uint64_t>(side * side / sideAcross),
                                  ceilToPowerOfTwo(longer.max()));
    if (!isAcrossShorter)
      std::swap(sideAcross, sideAlong);
  }

  /// Visits this thread's vectors of the tile. Vector lanes, and then adjacent threads, run along
  /// the axis that is contiguous in the results if `lanesRunAlong`, and otherwise in the inputs.
  void forEachVector(bool lanesRunAlong, function_ref<void(const Spot &)> visit) {
    ElementEmitter::Scope scope(kernel.elements);
    Size fastSize = lanesRunAlong ? axes.along : axes.across;
    Size slowSize = lanesRunAlong ? axes.across : axes.along;
    AffineExpr fastTile = tile[lanesRunAlong ? 2 : 1], slowTile = tile[lanesRunAlong ? 1 : 2];
    int64_t fastSide = lanesRunAlong ? sideAlong : sideAcross;
    int64_t slowSide = lanesRunAlong ? sideAcross : sideAlong;
    int64_t perThread = ceilToPowerOfTwo(ceilDiv(fastSide * slowSide, threads));
    int64_t width = getCommonDivisor(std::min(kernel.chooseWidth(size), perThread), fastSize);
    width = std::gcd(width, fastSide);
    int64_t vectorsPerLine = fastSide / width, vectors = vectorsPerLine * slowSide;
    AffineExpr lane = indices.beginLanes(width);
    for (int64_t first = 0; first < vectors; first += threads) {
      ClampedIndex number = indices.clamp(kernel.thread + first, vectors);
      AffineExpr line = number.expr.floorDiv(vectorsPerLine), vector = number.expr % vectorsPerLine;
      ClampedIndex fast = indices.clamp(fastTile * vectorsPerLine + vector, fastSize / width);
      ClampedIndex slow = indices.clamp(slowTile * slowSide + line, slowSize);
      Index local{line, vector * width + lane}, global{slow.expr, fast.expr * width + lane};
      if (!lanesRunAlong) {
        std::swap(local[0], local[1]);
        std::swap(global[0], global[1]);
      }
      visit({local[0],
             local[1],
             indices.simplify((tile[0] * axes.across + global[0]) * axes.along + global[1]),
             {number.isValid, fast.isValid, slow.isValid}});
    }
  }

  KernelBuilder &kernel;
  IndexEmitter &indices;
  Size size;
  int64_t sideAcross = 0, sideAlong = 0;
  AffineExpr offset;
  Axes axes{};
  Index tile;
  SmallVector<TiledRead> reads;
};

} // namespace

bool tryEmitTransposeKernel(KernelBuilder &kernel) { return TransposeEmitter(kernel).run(); }

} // namespace cg
