#include "Emitters.h"
#include "cg/Analysis/Constants.h"
#include "cg/Analysis/Matmuls.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Analysis/Riders.h"
#include "cg/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_EMITKERNELS
#include "cg/Passes.h.inc"

namespace {

/// Declares the `gpu.func` for `kernel`. Device buffers become one-dimensional memrefs, so that an
/// address is one affine expression. Host buffers become scalars that are passed by value.
gpu::GPUFuncOp declareFunction(OpBuilder &builder, KernelOp kernel) {
  SmallVector<Type> types;
  for (MemRefType buffer : kernel.getBufferTypes()) {
    Type element = getStorageType(buffer.getElementType());
    types.push_back(isHostBuffer(buffer) ? element
                                         : MemRefType::get({getFlatLength(buffer)}, element));
  }
  auto function = gpu::GPUFuncOp::create(builder, kernel.getLoc(), kernel.getName(),
                                         builder.getFunctionType(types, {}));
  function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), builder.getUnitAttr());
  if (llvm::any_of(kernel.getOps<RelayoutOp>(), [](RelayoutOp op) { return op.getApart(); }))
    function->setAttr(apartAttrName, builder.getUnitAttr());
  // `noalias` is sound: the race check proves that a buffer which a command writes overlaps none of
  // its other arguments.
  for (auto [number, type] : llvm::enumerate(types))
    if (isa<MemRefType>(type))
      function.setArgAttr(number, LLVM::LLVMDialect::getNoAliasAttrName(), builder.getUnitAttr());
  return function;
}

LogicalResult checkEmittable(KernelOp kernel) {
  for (Operation &op : kernel.getBody()->without_terminator()) {
    auto constant = dyn_cast<arith::ConstantOp>(op);
    if (failed(verifyNormalForm(&op)))
      return failure();
    if ((!isFusible(&op) && !isConstantLike(&op)) ||
        (constant && isa<TensorType>(constant.getType()) && !getSplatValue(constant)))
      return op.emitOpError("cannot be part of a kernel");
  }
  return success();
}

LogicalResult emitCooperative(KernelBuilder &builder, CooperativeOpInterface op) {
  Size size = getNumElements(op->getResult(0));
  if (size == 0 || !llvm::all_of(builder.getResults(), [&](Value result) {
        return result == op.getSummary() || getNumElements(result) == size;
      }))
    return op->emitOpError("needs a kernel whose results have its size, which is not 0");
  if (auto gemm = dyn_cast<GemmOp>(*op))
    return emitGemmKernel(builder, gemm);
  if (auto depthwise = dyn_cast<DepthwiseOp>(*op))
    emitStencilKernel(builder, depthwise);
  else if (auto scan = dyn_cast<ScanOp>(*op))
    emitScanKernel(builder, scan);
  else if (auto sort = dyn_cast<SortOp>(*op))
    emitSortKernel(builder, sort);
  else
    emitAttentionKernel(builder, cast<AttendOp>(*op));
  return success();
}

bool tryEmitRiders(KernelBuilder &builder) {
  for (ReduceOp op : builder.kernel.getOps<ReduceOp>()) {
    ReductionShape shape(op);
    SmallVector<ReduceOp> riders;
    bool fits = llvm::all_of(builder.getResults(), [&](Value result) {
      auto rider = result.getDefiningOp<ReduceOp>();
      if (rider && isColumnRider(rider, op)) {
        riders.push_back(rider);
        return rider.getType() == riders.front().getType();
      }
      return llvm::is_contained({shape.rows, shape.rows * shape.columns}, getNumElements(result));
    });
    if (fits && !riders.empty()) {
      emitRiderKernel(builder, shape, riders);
      return true;
    }
  }
  return false;
}

/// Among the reductions of the same rows as `first`, the one that reads the most decides.
bool readsAlongRows(KernelOp kernel, ReduceOp first) {
  auto isStored = [](Value) { return false; };
  ReduceOp largest = first;
  int64_t most = 0;
  for (ReduceOp op : kernel.getOps<ReduceOp>()) {
    if (op.getSource().getType() != first.getSource().getType() ||
        op.getDimensions() != first.getDimensions())
      continue;
    IndexSpace space(op.getContext());
    int64_t count = 0;
    for (const Read &read : collectReads(space, op.getSource(),
                                         space.addVariables(getShape(op.getSource())), isStored))
      count = std::max(count, getNumElements(read.tensor).hint());
    if (count > most)
      std::tie(largest, most) = std::pair(op, count);
  }
  return ReductionShape(largest).hasContiguousRows(isStored);
}

/// Chooses an emitter and runs it. The op that most constrains the mapping to threads decides: a
/// scatter or a cooperative op, then a matmul, then a reduction. The element emitter computes any
/// other reduction in the kernel with a serial loop.
LogicalResult emitBody(KernelBuilder &builder) {
  KernelOp kernel = builder.kernel;
  auto allSizesIn = [&](ArrayRef<Size> sizes) {
    return llvm::all_of(builder.getResults(), [&](Value result) {
      return getNumElements(result) != 0 && llvm::is_contained(sizes, getNumElements(result));
    });
  };
  for (ScatterOp op : kernel.getOps<ScatterOp>()) {
    auto target = dyn_cast<BlockArgument>(op.getTarget());
    if (!llvm::equal(builder.getResults(), op->getResults()) || !target || !target.hasOneUse() ||
        !op->hasOneUse() || kernel.getResultBuffer(0) != target.getArgNumber())
      return op.emitOpError(
          "must be its kernel's only result, tied to a target that nothing else reads");
    if (auto sort = op.getValues().getDefiningOp<SortOp>(); sort && isScatterOfSort(op))
      emitSortKernel(builder, sort);
    else
      emitScatterKernel(builder, op);
    return success();
  }
  for (SerialOp op : kernel.getOps<SerialOp>()) {
    if (!std::ranges::is_permutation(llvm::to_vector(builder.getResults()),
                                     llvm::to_vector(ValueRange(op.getResults()))))
      return op.emitOpError("needs a kernel that has its results, and no others");
    emitSerialKernel(builder, op);
    return success();
  }
  for (CooperativeOpInterface op : kernel.getOps<CooperativeOpInterface>())
    return emitCooperative(builder, op);
  auto matmuls = llvm::filter_to_vector(kernel.getOps<ContractOp>(), [&](ContractOp op) {
    return allSizesIn(getNumElements(op.getResult()));
  });
  if (!matmuls.empty()) {
    ContractOp first = matmuls.front();
    llvm::erase_if(matmuls, [&](ContractOp op) { return !canShareThreads(op, first); });
    bool fitsTiles = llvm::all_of(matmuls, fitsTensorCores);
    // Even for one row, a GEMV on packed weights would be bound by its arithmetic.
    bool unpacks = fitsTiles && getPackedBits(first.getRhs()) && isContiguousInDepth(first);
    if (MatmulSizes sizes(first); !unpacks && sizes.rows.isConstant() &&
                                  sizes.rows.max() <= maxSkinnyRows && sizes.depth.min() > 0) {
      emitGemvKernel(builder, matmuls);
      return success();
    }
    if (fitsTiles) {
      emitTileKernel(builder, matmuls);
      return success();
    }
  }
  if (tryEmitRiders(builder))
    return success();
  for (ReduceOp op : kernel.getOps<ReduceOp>()) {
    ReductionShape shape(op);
    if (shape.columns.max() <= 1 || !allSizesIn({shape.rows, shape.rows * shape.columns}))
      continue;
    if (readsAlongRows(kernel, op))
      emitRowKernel(builder, shape);
    else
      emitColumnKernel(builder, shape);
    return success();
  }
  if (!allSizesIn(getNumElements(builder.getResults().front())))
    return kernel.emitOpError("needs non-empty results of one size, or of a reduction's two sizes");
  if (!tryEmitTransposeKernel(builder))
    emitLoopKernel(builder);
  return success();
}

/// The runtime builds each map from six more sizes of the launch. Gives those.
Shape declareTensorMaps(KernelBuilder &builder) {
  gpu::GPUFuncOp function = builder.function;
  Shape sizes;
  SmallVector<int32_t> fields;
  for (const TensorMap &map : builder.tensorMaps) {
    fields.append({static_cast<int32_t>(map.argument),
                   static_cast<int32_t>(function.getNumArguments()),
                   static_cast<int32_t>(map.tileRows)});
    for (Size size : map.sizes) {
      (void)function.insertArgument(function.getNumArguments(), builder.b.getI64Type(),
                                    /*argAttrs=*/nullptr, function.getLoc());
      sizes.push_back(size);
    }
  }
  if (!fields.empty())
    function->setAttr(tensorMapsAttrName, builder.b.getDenseI32ArrayAttr(fields));
  return sizes;
}

struct EmitKernels : impl::EmitKernelsBase<EmitKernels> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    SmallVector<KernelOp> kernels(module.getOps<KernelOp>());
    if (kernels.empty())
      return;
    OpBuilder builder(&getContext());
    auto container = gpu::GPUModuleOp::create(builder, module.getLoc(), "kernels");
    SymbolTable(module).insert(container);
    builder.setInsertionPointToEnd(container.getBody());

    struct Grid {
      Size blocks;
      int64_t threads;
      Shape sizes;
    };
    DenseMap<StringAttr, Grid> grids;
    for (KernelOp kernel : kernels) {
      KernelBuilder kernelBuilder(kernel, declareFunction(builder, kernel),
                                  Chip(multiprocessors, chip));
      if (failed(checkEmittable(kernel)) || failed(emitBody(kernelBuilder)))
        return signalPassFailure();
      if (Operation *op = kernelBuilder.elements.unsupplied) {
        op->emitOpError("can share its kernel only with elementwise work on its results");
        return signalPassFailure();
      }
      if (kernelBuilder.blocks.min() > INT32_MAX) {
        kernel.emitError("tensor is too large: its kernel needs more than 2^31 blocks");
        return signalPassFailure();
      }
      gpu::ReturnOp::create(kernelBuilder.b);
      // The host device checks each access against the size of its buffer.
      for (MemRefType buffer : kernel.getBufferTypes())
        if (Size bytes = getSpanBytes(buffer); !bytes.isConstant())
          kernelBuilder.indices.getParameter(bytes);
      Shape sizes = kernelBuilder.indices.getParameterSizes();
      sizes.append(declareTensorMaps(kernelBuilder));
      grids[kernel.getSymNameAttr()] = {kernelBuilder.blocks, kernelBuilder.threads, sizes};
    }
    module.walk([&](LaunchOp launch) {
      auto grid = grids.find(launch.getKernel().getRootReference());
      if (grid == grids.end())
        return;
      launch.setKernelAttr(
          SymbolRefAttr::get(container.getSymNameAttr(), FlatSymbolRefAttr::get(grid->first)));
      launch.setGrid(ArrayRef(grid->second.blocks));
      launch.setBlock(ArrayRef(grid->second.threads));
      if (!grid->second.sizes.empty())
        launch.setSizes(ArrayRef(grid->second.sizes));
    });
    for (KernelOp kernel : kernels)
      kernel.erase();
  }
};

} // namespace
} // namespace cg
