// One ATen call while it is lowered: its arguments, and builders for tensors with dtypes.

#ifndef CG_LIB_IMPORT_ATEN_CALL_H
#define CG_LIB_IMPORT_ATEN_CALL_H

#include "Signature.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Builders/Scalar.h"
#include "cg/Dialect/Aten/ResultShapes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace cg::aten {

using Sizes = llvm::ArrayRef<Size>;
using Integers = llvm::SmallVector<int64_t>;
using Dimensions = llvm::ArrayRef<int64_t>;

struct Tensor {
  mlir::Value value;
  mlir::Type dtype;
  /// It stands for a Python number.
  bool isNumber = false;
  /// It has rank 0 and is on the CPU, so kernels take it as they take a number.
  bool isCpuScalar = false;

  explicit operator bool() const { return value != nullptr; }
  Sizes getShape() const { return cg::getShape(value); }
  int64_t getRank() const { return static_cast<int64_t>(getShape().size()); }
  Size getSize() const { return getNumElements(value); }
  bool isFloat() const { return mlir::isa<mlir::FloatType>(dtype); }
  Tensor with(mlir::Value other) const { return {other, dtype}; }
};

/// One tensor for each result, with its number of elements. The caller reshapes and converts them.
/// Those without users may be null, or missing at the end.
using Results = llvm::SmallVector<Tensor, 2>;
using Scalars = llvm::ArrayRef<Scalar>;

class Call {
public:
  /// `tensors` are the operands of `op`, on the side where it runs.
  Call(CallOp op, llvm::SmallVector<Tensor> tensors)
      : op(op), b(op.getLoc(), op), tensors(std::move(tensors)) {}

  /// Gives the arguments the names in `signature`, and refuses unless they are of its kinds.
  bool bind(const Signature &signature);
  /// Notes why cg cannot lower this call. What is built after that is thrown away.
  Results refuse(const llvm::Twine &reason);
  /// Refuses unless `holds` is at least 0 at the hints. If that is not known for all sizes, it
  /// becomes a guard.
  void require(Size holds, const llvm::Twine &reason);
  void requireEqual(Size a, Size b, const llvm::Twine &reason = "its sizes do not agree");
  /// The value of a size that must be a constant. Otherwise its symbols are noted in `unfixed`, and
  /// what is built is thrown away.
  int64_t fix(Size size);

  llvm::ArrayRef<Parameter> getParameters() const { return signature->parameters; }
  /// Whether the overload has such a parameter. The accessors below require that it does.
  bool takes(llvm::StringRef name) const { return signature->find(name).has_value(); }
  /// Whether the argument is not none.
  bool has(llvm::StringRef name) { return !mlir::isa<mlir::UnitAttr>(getArgument(name)); }
  /// A number becomes a tensor of rank 0, and none a null one.
  Tensor tensor(llvm::StringRef name);
  llvm::SmallVector<Tensor> list(llvm::StringRef name);
  /// None gives 0.
  Size size(llvm::StringRef name);
  Shape sizes(llvm::StringRef name);
  /// A list of `count` entries. As in PyTorch, a single entry is repeated.
  Shape sizes(llvm::StringRef name, size_t count);
  /// These three `fix` what is symbolic.
  int64_t integer(llvm::StringRef name) { return fix(size(name)); }
  Integers integers(llvm::StringRef name, std::optional<size_t> count = std::nullopt);
  double number(llvm::StringRef name);
  llvm::StringRef text(llvm::StringRef name);
  int64_t dimension(llvm::StringRef name);
  /// In ascending order. None and an empty list mean all dimensions.
  Integers dimensions(llvm::StringRef name);

  Sizes getShape(unsigned result = 0) { return cg::getShape(op.getResult(result)); }
  mlir::Type getDtype(unsigned result = 0) {
    return getTensorType(op.getResult(result)).getElementType();
  }
  bool isUsed(unsigned result) {
    return result < op.getNumResults() && !op.getResult(result).use_empty();
  }
  /// Whether PyTorch would run the call on the CPU.
  bool isOnCpu() { return op.getHost() || hasSetting("aten.cpu"); }
  /// Settings are attributes of the function, also for a call in a branch or a loop.
  bool hasSetting(llvm::StringRef name) {
    return op->getParentOfType<mlir::func::FuncOp>()->hasAttr(name);
  }
  /// What a Python float makes of a tensor of integers.
  mlir::Type getDefaultDtype();

  /// `body` gives each element from those of `inputs`, which are broadcast to `shape`.
  Tensor map(Sizes shape, llvm::ArrayRef<Tensor> inputs,
             llvm::function_ref<Scalar(mlir::ImplicitLocOpBuilder &, Scalars)> body);
  /// The same, in the shape of the first input.
  Tensor map(llvm::ArrayRef<Tensor> inputs, llvm::function_ref<Scalar(Scalars)> body);
  Tensor full(Sizes shape, mlir::Type dtype, double value);
  Tensor convert(Tensor x, mlir::Type dtype);
  Tensor view(Tensor x, Sizes shape, llvm::ArrayRef<mlir::AffineExpr> index);
  Tensor reshape(Tensor x, Sizes shape);
  /// Gives `x` a shape that equals its own, though its sizes may have other forms.
  Tensor coerce(Tensor x, Sizes shape);
  Tensor permute(Tensor x, Dimensions order);
  Tensor broadcast(Tensor x, Sizes shape);
  /// `whole`, with the elements of `part` from `offsets` on.
  Tensor insert(Tensor part, Tensor whole, Sizes offsets, Sizes steps);
  /// The reduced dimensions stay, with size 1.
  Tensor reduce(mlir::arith::AtomicRMWKind kind, Tensor x, Dimensions dimensions);
  /// The loop variables of a map from `rank` dimensions.
  Index getVariables(size_t rank);

  CallOp op;
  mlir::ImplicitLocOpBuilder b;
  std::string refusal;
  llvm::SetVector<Size> unfixed;
  llvm::SmallVector<std::pair<Size, std::string>> guards;

private:
  Tensor toTensor(mlir::Attribute argument);
  mlir::Attribute getArgument(llvm::StringRef name);
  bool fits(mlir::Attribute argument, ParameterKind kind);

  const Signature *signature = nullptr;
  llvm::SmallVector<Tensor> tensors;
};

mlir::arith::AtomicRMWKind getProductKind(mlir::Type dtype);
mlir::arith::AtomicRMWKind getExtremumKind(mlir::Type dtype, bool isMaximum);

/// Random numbers of a `shape` and a `dtype`. `key` has two i64s, and `number` tells apart the
/// draws that share it.
Tensor draw(Call &call, Tensor key, Size number, Sizes shape, mlir::Type dtype);

struct Lowering {
  /// Overloads, with spaces between them. Those of `prims` and `cg` have that prefix.
  const char *callees;
  /// Signature.h gives the syntax.
  std::string signature;
  std::function<Results(Call &)> lower;
};
using Lowerings = std::vector<Lowering>;

void addAttention(Lowerings &table);
void addComposites(Lowerings &table);
void addElementwise(Lowerings &table);
void addFactories(Lowerings &table);
void addIndexing(Lowerings &table);
void addLayouts(Lowerings &table);
void addPooling(Lowerings &table);
void addRandom(Lowerings &table);
void addReductions(Lowerings &table);
void addLibraryCalls(Lowerings &table);
void addSorting(Lowerings &table);
void addViews(Lowerings &table);

} // namespace cg::aten

#endif
