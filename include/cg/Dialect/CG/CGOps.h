// The cg dialect.

#ifndef CG_DIALECT_CG_CGOPS_H
#define CG_DIALECT_CG_CGOPS_H

#include "cg/Dialect/CG/Shapes.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/TensorEncoding.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "cg/Dialect/CG/CGDialect.h.inc"
#include "cg/Dialect/CG/CGEnums.h.inc"

namespace cg {

inline constexpr llvm::StringLiteral hostAttrName = "cg.host";
inline constexpr llvm::StringLiteral stridesAttrName = "cg.strides";
inline constexpr llvm::StringLiteral alignmentAttrName = "cg.alignment";
inline constexpr llvm::StringLiteral outputAttrName = "cg.output";
inline constexpr llvm::StringLiteral scratchAttrName = "cg.scratch";
inline constexpr llvm::StringLiteral stateAttrName = "cg.state";
inline constexpr llvm::StringLiteral complexAttrName = "cg.complex";
inline constexpr llvm::StringLiteral unsignedAttrName = "cg.unsigned";
inline constexpr llvm::StringLiteral symbolsAttrName = "cg.symbols";
inline constexpr llvm::StringLiteral guardsAttrName = "cg.guards";
/// On a generic in a kernel: its half result is rounded as if it were stored.
inline constexpr llvm::StringLiteral roundedAttrName = "cg.rounded";
/// On an `arith.addi`: its constant is the number of a random op, which differs in each layer.
inline constexpr llvm::StringLiteral drawAttrName = "cg.draw";
/// On a `cg.matmul`: keeps it from being raised into a `cg.attention`, which cuDNN would run.
inline constexpr llvm::StringLiteral noCudnnAttrName = "cg.no_cudnn";
/// On a `gpu.func`: the messages of its checks, in the order of their status words.
inline constexpr llvm::StringLiteral checksAttrName = "cg.checks";
/// On a `cf.assert`: the code after it is safe even if it fails, so the thread need not end.
inline constexpr llvm::StringLiteral continuesAttrName = "cg.continues";
/// On a generated `gpu.func`: the name of its emitter. Later passes rely on such a function having
/// one block and one-dimensional buffers.
inline constexpr llvm::StringLiteral emitterAttrName = "cg.emitter";
/// On a `gpu.func`: the number of consecutive blocks that form a cluster.
inline constexpr llvm::StringLiteral clusterAttrName = "cg.cluster";
/// On a `gpu.func` or a `cg.binary`: three numbers for each tensor map, as a plan's `TensorMap`
/// has.
inline constexpr llvm::StringLiteral tensorMapsAttrName = "cg.tensor_maps";
/// On a `gpu.barrier` of a kernel: nothing up to it uses global memory, so the kernel may get that
/// far before it waits for its predecessors.
inline constexpr llvm::StringLiteral setupAttrName = "cg.setup";
/// On a `gpu.func` that ends work which the program put on a side stream. Such a kernel is not
/// batched with its siblings, so that it stays a branch of the graph.
inline constexpr llvm::StringLiteral apartAttrName = "cg.apart";
/// On a `gpu.func` that uses programmatic dependent launch: the arguments that it reads before it
/// waits for its predecessors to finish.
inline constexpr llvm::StringLiteral earlyAttrName = "cg.early";
/// On an `scf.if` of a batched kernel: it holds one member, which may make early loads.
inline constexpr llvm::StringLiteral memberAttrName = "cg.member";
/// On a `cg.binary`: the bytes of its dynamic shared memory.
inline constexpr llvm::StringLiteral sharedBytesAttrName = "cg.shared_bytes";

/// The bytes of a kernel's widest load or store, and the default alignment of arguments.
inline constexpr int64_t vectorBytes = 16;
/// The alignment of pools, of planned slices and of constants.
inline constexpr int64_t poolAlignment = 256;

/// A buffer operand of a command, and how the command accesses it.
struct BufferUse {
  mlir::OpOperand *operand;
  Access access;
  /// The buffer may be read while the command's predecessors still run.
  bool isEarly = false;

  mlir::Value getBuffer() const { return operand->get(); }
  mlir::MemRefType getType() const { return mlir::cast<mlir::MemRefType>(getBuffer().getType()); }
  bool writes() const { return access == Access::Write || access == Access::ReadWrite; }
};

/// Why an op cannot be in a capture region, as two parts of a diagnostic.
struct CaptureObstacle {
  /// What the op does, worded to follow "capture region ", as in "allocates memory".
  llvm::StringRef action;
  llvm::StringRef remedy;
};

/// The type of the value that orders two foreign calls. As a tensor of one byte that one call
/// writes and the next reads, it orders them in every pass, with no rule of its own.
inline mlir::RankedTensorType getOrderType(mlir::MLIRContext *context) {
  return mlir::RankedTensorType::get({}, mlir::IntegerType::get(context, 8));
}

/// A rule on the symbols of a function: `holds` is not negative.
struct Guard {
  Size holds;
  llvm::StringRef rule;
};
llvm::SmallVector<Guard> getGuards(mlir::Operation *function);
void setGuards(mlir::Operation *function, llvm::ArrayRef<Guard> guards);
llvm::ArrayRef<Size> getSymbols(mlir::Operation *function);
void setSymbols(mlir::Operation *function, llvm::ArrayRef<Size> symbols);

/// The pattern of at most 32 bits that a fill repeats to write `value`, if there is one.
std::optional<llvm::APInt> getFillPattern(mlir::TypedAttr value);

/// Builds the view `result[i...] = source[index(i...)]`, folded where possible.
mlir::Value createView(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value source,
                       llvm::ArrayRef<Size> shape, llvm::ArrayRef<mlir::AffineExpr> index);
mlir::Value createReshape(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value source,
                          llvm::ArrayRef<Size> shape);

/// Swaps the last two dimensions of a batch of matrices.
mlir::Value createTranspose(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value matrices);

} // namespace cg

#include "cg/Dialect/CG/CGAttrInterfaces.h.inc"
#include "cg/Dialect/CG/CGOpInterfaces.h.inc"

#define GET_TYPEDEF_CLASSES
#include "cg/Dialect/CG/CGTypes.h.inc"
#define GET_ATTRDEF_CLASSES
#include "cg/Dialect/CG/CGAttrs.h.inc"

namespace cg {
void getCommandEffects(CommandOpInterface command,
                       llvm::SmallVectorImpl<mlir::MemoryEffects::EffectInstance> &effects);
} // namespace cg

#define GET_OP_CLASSES
#include "cg/Dialect/CG/CGOps.h.inc"

#endif
