// The emitter for `cg.gemm`. The grid is persistent: each block takes every n-th tile. One thread
// has TMA fill a ring of stages in shared memory, and two warpgroups multiply them with `wgmma`.
// Each warp then passes its rounded results through shared memory, so that the epilogue reads and
// writes whole vectors.

#include "Emitters.h"
#include "Hopper.h"
#include "ScalarOps.h"
#include "TensorCores.h"
#include "cg/Analysis/Gemms.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace cg {
namespace {

constexpr int64_t groupWarps = 4, groupThreads = groupWarps * warpSize, warpRows = 16,
                  multiplyDepth = 16, elementBytes = 2, stageDepth = GemmTiling::stageDepth,
                  partRows = GemmTiling::partRows;

int64_t estimateEpilogue(KernelOp kernel) {
  return llvm::sum_of(llvm::map_range(kernel.getOps<linalg::GenericOp>(), estimateInstructions),
                      int64_t(0));
}

MatmulSizes getSizes(GemmOp op) {
  ArrayRef<Size> lhs = getShape(op.getLhs());
  MatmulSizes sizes(lhs[0], lhs[1], getShape(op.getRhs().front())[2], lhs[2]);
  sizes.matmuls = op.getNumResults();
  return sizes;
}

/// The window that serves all results. 1 if there is none, and the element emitter then reports it.
int64_t getWindow(KernelBuilder &kernel, GemmOp op) {
  int64_t window = 1;
  for (Value result : kernel.getResults()) {
    std::optional<int64_t> own = findWindow(op, result, [](Value) { return false; });
    if (!own)
      return 1;
    window = std::max(window, *own);
  }
  return window;
}

class GemmEmitter {
public:
  /// `matrices` has the left operand, and then the right ones.
  GemmEmitter(KernelBuilder &kernel, GemmOp op, ArrayRef<TiledMatrix> matrices)
      : kernel(kernel), b(kernel.b), indices(kernel.indices), hopper(b), op(op), matrices(matrices),
        element(getElementTypeOrSelf(op.getLhs())), sizes(getSizes(op)),
        epilogueCost(estimateEpilogue(kernel.kernel)), window(getWindow(kernel, op)),
        tiling(
            chooseGemmTiling(sizes, matrices[1].isTransposed, epilogueCost, window, kernel.chip)),
        steps(ceilDiv(sizes.depth, stageDepth)),
        tiles(sizes.countTiles(tiling.getTileRows() * tiling.clusterBlocks, tiling.columns)),
        clusters(kernel.chip.multiprocessors / tiling.clusterBlocks) {}

  void run() {
    kernel.beginGrid("gemm", minimum(tiles, clusters) * tiling.clusterBlocks, 3 * groupThreads);
    kernel.formClusters(tiling.clusterBlocks);
    kernel.setResidentBlocks(1);
    indices.beginLanes(1);
    setUp();
    // The shuffle tells ptxas that a warp agrees on this, so descriptors get uniform registers.
    Value group = gpu::ShuffleOp::create(b, indices.emit(kernel.thread.floorDiv(groupThreads), 32),
                                         0, warpSize, gpu::ShuffleMode::IDX)
                      .getShuffleResult();
    auto roles = scf::IfOp::create(b, isEqual(group, 2), /*withElseRegion=*/true);
    b.setInsertionPointToStart(roles.thenBlock());
    kernel.emitIf(isEqual(indices.emit(kernel.thread, 32), 2 * groupThreads), [&] { load(); });
    b.setInsertionPointToStart(roles.elseBlock());
    multiplyAll(indices.bind(group, 2));
    b.setInsertionPointAfter(roles);
    // No block may end while another still signals its barriers.
    if (tiling.clusterBlocks > 1)
      hopper.synchronizeCluster();
  }

private:
  struct Place {
    AffineExpr batch, firstRow, firstColumn;
  };
  /// A stage is `Full` once loaded, and `Empty` once read. A warpgroup multiplies in its `Turn`.
  enum Barrier : uint8_t { Full, Empty, Turn };

  Value isEqual(Value value, int64_t constant) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, value,
                                 createInteger(b, value.getType(), constant));
  }
  Value emitWord(AffineExpr expr) { return indices.emit(indices.simplify(expr), 32); }
  Value getAddress(Value start, AffineExpr bytes) {
    return arith::AddIOp::create(b, start, emitWord(bytes));
  }
  Value getBarrier(Barrier kind, AffineExpr number) {
    return getAddress(barriers, (number + kind * tiling.stages) * sizeof(uint64_t));
  }
  /// `line` counts the tile's rows, and then the columns of each matmul.
  Value locateLine(AffineExpr stage, AffineExpr line) {
    return getAddress(ring, (stage * tiling.getStageElements(sizes.matmuls) + line * stageDepth) *
                                elementBytes);
  }
  AffineExpr getRank() { return indices.simplify(kernel.block % tiling.clusterBlocks); }

  void setUp() {
    constexpr int64_t swizzleBytes = 1024;
    auto getStart = [&](Value buffer) -> Value {
      return LLVM::PtrToIntOp::create(b, b.getI32Type(),
                                      kernel.getPointer(buffer, indices.getConstant(0)));
    };
    ring = getStart(kernel.addShared(
        element, tiling.stages * tiling.getStageElements(sizes.matmuls), swizzleBytes));
    staging = kernel.addShared(element, tiling.getStagingElements(sizes.matmuls));
    barriers = getStart(kernel.addShared(b.getI64Type(), 2 * tiling.stages + 2));
    for (size_t number : llvm::seq(matrices.size()))
      addTensorMap(number);
    kernel.emitIf(isEqual(emitWord(kernel.thread), 0), [&] {
      int64_t readers = groupWarps * (tiling.areCooperative ? 2 : 1) * tiling.clusterBlocks;
      for (int64_t stage : llvm::seq(tiling.stages)) {
        hopper.initializeBarrier(getBarrier(Full, indices.getConstant(stage)), 1);
        hopper.initializeBarrier(getBarrier(Empty, indices.getConstant(stage)), readers);
      }
      for (int64_t group : {0, 1})
        hopper.initializeBarrier(getBarrier(Turn, indices.getConstant(group)), groupWarps);
      hopper.publishBarriers();
    });
    if (tiling.clusterBlocks > 1)
      hopper.synchronizeCluster();
    gpu::BarrierOp::create(b)->setDiscardableAttr(setupAttrName, b.getUnitAttr());
  }

  /// The lines that one load brings.
  int64_t countLoadedLines(size_t number) const {
    if (matrices[number].isTransposed)
      return partRows;
    return number == 0 ? tiling.getTileRows() : tiling.columns / tiling.clusterBlocks;
  }

  void addTensorMap(size_t number) {
    const TiledMatrix &matrix = matrices[number];
    Size inner = sizes.depth, outer = number == 0 ? sizes.rows : sizes.columns;
    if (matrix.isTransposed)
      std::swap(inner, outer);
    bool isBatched = matrix.batchStride != 0;
    kernel.tensorMaps.push_back(
        {cast<BlockArgument>(matrix.base).getArgNumber(),
         {matrix.offset * elementBytes, inner, outer, isBatched ? sizes.batch : 1,
          matrix.outerStride * elementBytes,
          (isBatched ? matrix.batchStride : matrix.outerStride) * elementBytes},
         countLoadedLines(number)});
  }

  /// Visits this cluster's tiles from number `first` on, in steps of `stride`.
  void forEachTile(AffineExpr first, int64_t stride,
                   function_ref<void(AffineExpr number, AffineExpr trip, const Place &)> visit) {
    AffineExpr cluster = kernel.block.floorDiv(tiling.clusterBlocks);
    AffineExpr count =
        (-cluster - first * clusters + tiles + (clusters * stride - 1)).floorDiv(clusters * stride);
    auto emitTile = [&](AffineExpr trip, ValueRange) -> SmallVector<Value> {
      ElementEmitter::Scope scope(kernel.elements);
      indices.beginLanes(1);
      AffineExpr number = indices.simplify(trip * stride + first);
      visit(number, trip, locateTile(indices.clamp(number * clusters + cluster, tiles).expr));
      return {};
    };
    indices.emitLoop(emitWord(indices.getConstant(0)), emitWord(count),
                     ceilDiv(tiles, clusters * stride), {}, emitTile);
  }

  Place locateTile(AffineExpr tile) {
    Size down = ceilDiv(sizes.rows, tiling.getTileRows() * tiling.clusterBlocks),
         strips = ceilDiv(sizes.columns, tiling.columns) / tiling.stripTiles;
    Index place = indices.unflatten(tile, {sizes.batch, strips, down, tiling.stripTiles});
    return {place[0],
            indices.simplify((place[2] * tiling.clusterBlocks + getRank()) * tiling.getTileRows()),
            indices.simplify((place[1] * tiling.stripTiles + place[3]) * tiling.columns)};
  }

  /// Which stage a step of a tile uses, and the parity of that lap around the ring.
  std::pair<AffineExpr, AffineExpr> findStage(AffineExpr number, AffineExpr step) {
    AffineExpr all = number * steps + step;
    return {indices.simplify(all % tiling.stages),
            indices.simplify(all.floorDiv(tiling.stages) % 2)};
  }

  void load() {
    auto maps = llvm::map_to_vector(llvm::seq(matrices.size()),
                                    [&](size_t number) { return hopper.getTensorMap(number); });
    forEachTile(indices.getConstant(0), 1, [&](AffineExpr number, AffineExpr, const Place &place) {
      indices.emitLoop(steps, {}, [&](AffineExpr step, ValueRange) -> SmallVector<Value> {
        auto [stage, parity] = findStage(number, step);
        hopper.wait(getBarrier(Empty, stage), emitWord(1 - parity));
        hopper.arriveAndExpect(getBarrier(Full, stage),
                               tiling.getStageElements(sizes.matmuls) * elementBytes);
        loadStage(maps, place, step, stage);
        return {};
      });
    });
  }

  void loadStage(ArrayRef<Value> maps, const Place &place, AffineExpr step, AffineExpr stage) {
    int64_t loads = 0;
    for (auto [number, matrix] : llvm::enumerate(matrices)) {
      bool isLeft = number == 0;
      int64_t lines = isLeft ? tiling.getTileRows() : tiling.columns,
              inStage = isLeft ? 0 : tiling.getTileRows() + (int64_t(number) - 1) * lines,
              blocks = isLeft ? 1 : tiling.clusterBlocks;
      for (int64_t first = 0; first < lines; first += countLoadedLines(number)) {
        Value inner = emitWord(step * stageDepth),
              outer = emitWord((isLeft ? place.firstRow : place.firstColumn) + first);
        if (matrix.isTransposed)
          std::swap(inner, outer);
        Value batch = emitWord(matrix.batchStride == 0 ? indices.getConstant(0) : place.batch);
        // The blocks of a cluster take the shared loads in turn.
        kernel.emitIf(blocks > 1 ? isEqual(emitWord(getRank()), loads++ % blocks) : Value(), [&] {
          hopper.loadTile(locateLine(stage, indices.getConstant(inStage + first)), maps[number],
                          {inner, outer, batch}, getBarrier(Full, stage), blocks);
        });
      }
    }
  }

  void multiplyAll(AffineExpr group) {
    inWarp = kernel.thread % warpSize;
    warp = kernel.thread.floorDiv(warpSize) % groupWarps;
    ownStaging = group * groupWarps + warp;
    AffineExpr zero = indices.getConstant(0);
    AffineExpr ownRows = tiling.areCooperative ? group * tiling.parts * partRows : zero;
    auto emitTile = [&](AffineExpr number, AffineExpr trip, const Place &place) {
      SmallVector<Value> sums = startSums(place);
      if (!tiling.areCooperative)
        hopper.wait(getBarrier(Turn, group), emitWord((trip + 1 - group) % 2));
      sums = indices.emitLoop(steps, sums, [&](AffineExpr step, ValueRange carried) {
        SmallVector<Value> next(carried);
        multiplyStage(number, step, ownRows, next);
        hopper.awaitGroups(/*pending=*/1);
        release(number, step - 1, indices.emitIsNonNegative(step - 1));
        return next;
      });
      if (!tiling.areCooperative)
        hopper.arrive(getBarrier(Turn, 1 - group), isEqual(emitWord(inWarp), 0));
      hopper.awaitGroups(/*pending=*/0);
      forEachPart(sums, [&](int64_t, MutableArrayRef<Value> part) { hopper.pin(part); });
      release(number, indices.getConstant(steps - 1), createInteger(b, b.getI1Type(), -1));
      forEachPart(sums, [&](int64_t firstRow, MutableArrayRef<Value> part) {
        for (int64_t first = 0; first < tiling.columns; first += tiling.stagedColumns) {
          stage(part, first);
          runEpilogue({place.batch, place.firstRow + ownRows + warp * warpRows + firstRow,
                       place.firstColumn + first});
        }
      });
    };
    forEachTile(tiling.areCooperative ? zero : group, tiling.areCooperative ? 1 : 2, emitTile);
  }

  void forEachPart(MutableArrayRef<Value> sums,
                   function_ref<void(int64_t firstRow, MutableArrayRef<Value>)> visit) const {
    size_t count = sums.size() / tiling.parts;
    for (int64_t part : llvm::seq(tiling.parts))
      visit(part * partRows, sums.slice(part * count, count));
  }

  /// The accumulators start as the biases. For each 8 columns, a thread has two of its upper row,
  /// and then the same two of the row that is 8 below.
  SmallVector<Value> startSums(const Place &place) {
    SmallVector<Value> sums;
    AffineExpr lane = indices.beginLanes(2);
    for (Value bias : op.getBiases())
      for (int64_t first = 0; first < tiling.columns; first += fragmentSide) {
        ClampedIndex pair =
            indices.clamp((place.firstColumn + first).floorDiv(2) + inWarp % 4, sizes.columns / 2);
        SmallVector<Value> both =
            indices.splitLanes(kernel.elements.emit(bias, indices.simplify(pair.expr * 2 + lane)));
        sums.append({both[0], both[1], both[0], both[1]});
      }
    indices.beginLanes(1);
    sums.resize(sizes.matmuls * tiling.columns / 2, emitConstant(b, b.getF32FloatAttr(0)));
    SmallVector<Value> all;
    for (int64_t part = 0; part < tiling.parts; ++part)
      all.append(sums);
    forEachPart(all, [&](int64_t, MutableArrayRef<Value> part) { hopper.pin(part); });
    return all;
  }

  void multiplyStage(AffineExpr number, AffineExpr step, AffineExpr ownRows,
                     MutableArrayRef<Value> sums) {
    auto [stage, parity] = findStage(number, step);
    hopper.wait(getBarrier(Full, stage), emitWord(parity));
    Value left = locateLine(stage, ownRows), right = locateLine(stage, indices.getConstant(0));
    hopper.beginGroup();
    for (int64_t depth = 0; depth < std::min(stageDepth, sizes.depth.max());
         depth += multiplyDepth) {
      auto locate = [&](const TiledMatrix &matrix, Value start, int64_t line) {
        int64_t elements = line * stageDepth + (matrix.isTransposed ? depth * partRows : depth);
        return Hopper::Operand{start, elements * elementBytes, matrix.isTransposed};
      };
      forEachPart(sums, [&](int64_t firstRow, MutableArrayRef<Value> part) {
        hopper.multiply(element, locate(matrices[0], left, firstRow),
                        locate(matrices[1], right, tiling.getTileRows()), part);
      });
    }
    hopper.endGroup();
  }

  /// Tells the loader of each block of the cluster that this warp has read a stage.
  void release(AffineExpr number, AffineExpr step, Value condition) {
    Value isSender = indices.emitIsNonNegative(tiling.clusterBlocks - 1 - inWarp);
    hopper.arrive(getBarrier(Empty, findStage(number, step).first),
                  arith::AndIOp::create(b, condition, isSender),
                  tiling.clusterBlocks > 1 ? emitWord(inWarp) : Value());
  }

  AffineExpr getStagedAddress(int64_t matmul, AffineExpr row, AffineExpr column) {
    return indices.simplify(((ownStaging * sizes.matmuls + matmul) * warpRows + row) *
                                (tiling.stagedColumns + GemmTiling::rowPadding) +
                            column);
  }

  void synchronizeWarp() { NVVM::SyncWarpOp::create(b, createInteger(b, b.getI32Type(), -1)); }

  /// Rounds the warp's sums for the columns from `first` on, and puts them into shared memory.
  void stage(ArrayRef<Value> part, int64_t first) {
    synchronizeWarp();
    AffineExpr pair = inWarp % 4 * 2 + indices.beginLanes(2);
    for (int64_t matmul : llvm::seq(sizes.matmuls))
      for (int64_t column = 0; column < tiling.stagedColumns; column += fragmentSide)
        for (int64_t half : {0, 1}) {
          ArrayRef<Value> both =
              part.slice((matmul * tiling.columns + first + column) / 2 + 2 * half, 2);
          kernel.elements.store(
              staging, vectorBytes,
              getStagedAddress(matmul, inWarp.floorDiv(4) + half * fragmentSide, pair + column),
              toStorage(b, indices.joinLanes(both), element));
        }
    synchronizeWarp();
    indices.beginLanes(1);
  }

  Index locateInMemory(Value tensor, AffineExpr offset) {
    return indices.unflattenInMemoryOrder(offset, getShape(tensor), getStrides(tensor));
  }

  void runEpilogue(const Place &place) {
    // Several vectors at once hide the latency of loads, but a long epilogue must fit the cache.
    constexpr int64_t longEpilogue = 20;
    int64_t vectors = warpRows * tiling.stagedColumns / vectorDepth / warpSize;
    int64_t unroll = std::min<int64_t>(vectors, epilogueCost < longEpilogue ? 8 : 4);
    while (vectors % unroll != 0)
      --unroll;
    auto emitVectors = [&](AffineExpr trip, ValueRange) -> SmallVector<Value> {
      ElementEmitter::Scope scope(kernel.elements);
      AffineExpr lane = indices.beginLanes(vectorDepth);
      SmallVector<std::pair<SmallVector<Value>, SmallVector<PendingStore>>> pending;
      for (int64_t number : llvm::seq(unroll))
        pending.push_back(computeVector(place, (trip * unroll + number) * warpSize + inWarp, lane));
      for (const auto &[conditions, stores] : pending)
        kernel.storeIf(conditions, stores);
      indices.beginLanes(1);
      return {};
    };
    kernel.emitIf({indices.clamp(place.firstRow, sizes.rows).isValid,
                   indices.clamp(place.firstColumn, sizes.columns).isValid},
                  [&] { indices.emitLoop(vectors / unroll, {}, emitVectors); });
  }

  /// Past an edge it repeats a true vector, since the epilogue may check what it reads.
  std::pair<SmallVector<Value>, SmallVector<PendingStore>>
  computeVector(const Place &place, AffineExpr number, AffineExpr lane) {
    int64_t across = tiling.stagedColumns / vectorDepth;
    AffineExpr firstVector = place.firstColumn.floorDiv(vectorDepth);
    ClampedIndex row = indices.clamp(place.firstRow + number.floorDiv(across), sizes.rows),
                 vector = indices.clamp(firstVector + number % across, sizes.columns / vectorDepth);
    AffineExpr offset = indices.flatten({place.batch, row.expr, vector.expr * vectorDepth + lane},
                                        {sizes.batch, sizes.rows, sizes.columns});
    AffineExpr column = (vector.expr - firstVector) * vectorDepth + lane;
    auto loadStaged = [&](OpResult product, AffineExpr at) {
      AffineExpr address =
          getStagedAddress(product.getResultNumber(), row.expr - place.firstRow, at);
      return fromStorage(b, kernel.elements.load(staging, vectorBytes, address), element);
    };
    for (OpResult product : op->getResults())
      kernel.elements.supply(product, locateInMemory(product, offset), loadStaged(product, column));
    llvm::SaveAndRestore outside(kernel.elements.fetch);
    if (window > 1)
      kernel.elements.fetch = [&](OpResult product, ArrayRef<AffineExpr> index) {
        AffineExpr inWindow = indices.linearize(index, getStrides(product)) % window;
        return loadStaged(product, column.floorDiv(window) * window + inWindow);
      };
    SmallVector<PendingStore> stores;
    for (auto [position, result] : llvm::enumerate(kernel.getResults())) {
      Index index = locateInMemory(result, offset);
      stores.emplace_back(position, index, kernel.elements.emit(result, index));
    }
    return {{row.isValid, vector.isValid}, stores};
  }

  KernelBuilder &kernel;
  ImplicitLocOpBuilder &b;
  IndexEmitter &indices;
  Hopper hopper;
  GemmOp op;
  ArrayRef<TiledMatrix> matrices;
  Type element;
  MatmulSizes sizes;
  int64_t epilogueCost, window;
  GemmTiling tiling;
  /// The stages that a tile takes, and the tiles, of which each has the rows of a whole cluster.
  Size steps, tiles;
  int64_t clusters;
  /// The first two are addresses, and the third is a buffer.
  Value ring, barriers, staging;
  AffineExpr warp, inWarp, ownStaging;
};

} // namespace

LogicalResult emitGemmKernel(KernelBuilder &kernel, GemmOp op) {
  if (!kernel.chip.hasWarpgroupMatmuls)
    return op.emitOpError("needs chip=sm_90a");
  SmallVector<TiledMatrix> matrices;
  for (Value operand : op->getOperands().take_front(1 + op.getNumResults())) {
    std::optional<TiledMatrix> matrix = TiledMatrix::get(operand, /*isRight=*/!matrices.empty());
    auto argument = matrix ? dyn_cast<BlockArgument>(matrix->base) : nullptr;
    if (!argument || kernel.kernel.getAlignments()[argument.getArgNumber()] < vectorBytes ||
        (matrices.size() > 1 && matrix->isTransposed != matrices[1].isTransposed))
      return op.emitOpError(
          "needs stored matrices with contiguous rows or columns that are aligned "
          "to 16 bytes, and right operands that agree in which");
    matrices.push_back(*matrix);
  }
  GemmEmitter(kernel, op, matrices).run();
  return success();
}

} // namespace cg
