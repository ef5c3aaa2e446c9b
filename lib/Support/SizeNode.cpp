// The table of a context's sizes, and the reading and printing of its nodes.

#include "SizeNode.h"
#include "mlir/IR/MLIRContext.h"
#include "mlir/Support/StorageUniquer.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

#include <mutex>

using namespace mlir;

namespace cg {
namespace {

struct NodeInfo : DenseMapInfo<const SizeNode *> {
  static auto getKey(const SizeNode *node) {
    return std::tuple(node->kind, node->operands, node->name, node->min, node->max, node->hint);
  }
  static unsigned getHashValue(const SizeNode *node) { return llvm::hash_value(getKey(node)); }
  static bool isEqual(const SizeNode *a, const SizeNode *b) {
    auto isNode = [](const SizeNode *node) {
      return node != getEmptyKey() && node != getTombstoneKey();
    };
    return a == b || (isNode(a) && isNode(b) && getKey(a) == getKey(b));
  }
};

/// The context's uniquer holds one of these, and destroys it with the context.
struct SizeTable : StorageUniquer::BaseStorage {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SizeTable)
  using KeyTy = int;

  bool operator==(KeyTy /*key*/) const { return true; }
  static SizeTable *construct(StorageUniquer::StorageAllocator &storage, KeyTy /*key*/) {
    return new (storage.allocate<SizeTable>()) SizeTable();
  }
  static SizeTable &of(MLIRContext *context) {
    return *context->getAffineUniquer().get<SizeTable>({}, 0);
  }

  std::mutex mutex;
  llvm::BumpPtrAllocator allocator;
  DenseSet<const SizeNode *, NodeInfo> nodes;
  SmallVector<Size> byNumber;
  DenseSet<ArrayRef<Size>> lists;
};

} // namespace

void registerSizes(MLIRContext *context) {
  context->getAffineUniquer().registerParametricStorageType<SizeTable>();
}

const SizeNode &SizeNode::of(Size size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a size is a number or a tagged pointer.
  return *reinterpret_cast<const SizeNode *>(size.word - INT64_MIN);
}

Size SizeNode::intern(const SizeNode &node) {
  auto toSize = [](const SizeNode *stored) {
    Size size;
    size.word = INT64_MIN + reinterpret_cast<intptr_t>(stored);
    return size;
  };
  SizeTable &table = SizeTable::of(node.context);
  std::scoped_lock lock(table.mutex);
  if (auto found = table.nodes.find(&node); found != table.nodes.end())
    return toSize(*found);
  auto *stored = new (table.allocator) SizeNode(node);
  stored->operands = ArrayRef(node.operands).copy(table.allocator);
  stored->name = node.name.copy(table.allocator);
  stored->number = table.byNumber.size();
  table.nodes.insert(stored);
  return table.byNumber.emplace_back(toSize(stored));
}

Size SizeNode::getByNumber(MLIRContext *context, unsigned number) {
  SizeTable &table = SizeTable::of(context);
  std::scoped_lock lock(table.mutex);
  return table.byNumber[number];
}

ArrayRef<Size> internSizes(MLIRContext *context, ArrayRef<Size> sizes) {
  SizeTable &table = SizeTable::of(context);
  std::scoped_lock lock(table.mutex);
  auto found = table.lists.find(sizes);
  return found != table.lists.end() ? *found
                                    : *table.lists.insert(sizes.copy(table.allocator)).first;
}

Size Size::getSymbol(MLIRContext *context, StringRef name, int64_t min, int64_t max, int64_t hint) {
  return SizeNode::intern({context,
                           Kind::Symbol,
                           {},
                           min,
                           max,
                           std::clamp(std::max<int64_t>(hint, 2), min, max),
                           name});
}

int64_t Size::getSymbolicHint() const { return SizeNode::of(*this).hint; }
int64_t Size::getSymbolicMin() const { return SizeNode::of(*this).min; }
int64_t Size::getSymbolicMax() const { return SizeNode::of(*this).max; }
Size::Kind Size::getKind() const {
  return isConstant() ? Kind::Constant : SizeNode::of(*this).kind;
}
ArrayRef<Size> Size::getOperands() const {
  return isConstant() ? ArrayRef<Size>() : SizeNode::of(*this).operands;
}
StringRef Size::getName() const { return SizeNode::of(*this).name; }
MLIRContext *Size::getContext() const {
  return isConstant() ? nullptr : SizeNode::of(*this).context;
}

Shape findSymbols(Size size) {
  SetVector<Size> reached;
  reached.insert(size);
  for (size_t next = 0; next < reached.size(); ++next)
    for (Size operand : reached[next].getOperands())
      if (!operand.isConstant())
        reached.insert(operand);
  return llvm::filter_to_vector(reached,
                                [](Size each) { return each.getKind() == Size::Kind::Symbol; });
}

bool areConstant(ArrayRef<Size> sizes) {
  return llvm::all_of(sizes, [](Size size) { return size.isConstant(); });
}

SmallVector<int64_t> getHints(ArrayRef<Size> sizes) {
  return llvm::map_to_vector(sizes, [](Size size) { return size.hint(); });
}

bool precedesInForm(Size a, Size b) {
  if (a == b || a.getKind() != b.getKind())
    return a.getKind() < b.getKind();
  if (a.getOperands().empty())
    return std::tuple(a.isConstant() ? "" : a.getName(), a.min(), a.max(), a.hint()) <
           std::tuple(b.isConstant() ? "" : b.getName(), b.min(), b.max(), b.hint());
  return std::ranges::lexicographical_compare(a.getOperands(), b.getOperands(), precedesInForm);
}

void Size::print(raw_ostream &out, function_ref<void(Size)> printSymbol) const {
  auto printFactor = [&](Size factor, bool isTight) {
    bool isEnclosed =
        factor.getKind() == Kind::Sum ||
        (isTight && llvm::is_contained({Kind::Product, Kind::Quotient}, factor.getKind()));
    out << (isEnclosed ? "(" : "");
    factor.print(out, printSymbol);
    out << (isEnclosed ? ")" : "");
  };
  ArrayRef<Size> operands = getOperands();
  switch (getKind()) {
  case Kind::Constant:
    out << word;
    return;
  case Kind::Symbol:
    if (printSymbol)
      return printSymbol(*this);
    out << getName();
    return;
  case Kind::Product:
    llvm::interleave(
        operands.drop_front(), out, [&](Size atom) { printFactor(atom, true); }, " * ");
    if (operands.front() != 1)
      out << " * " << operands.front().word;
    return;
  case Kind::Sum:
    operands.front().print(out, printSymbol);
    for (Size term : operands.drop_front()) {
      bool isNegative = Polynomial(term).terms.front().coefficient < 0;
      out << (isNegative ? " - " : " + ");
      (isNegative ? -term : term).print(out, printSymbol);
    }
    return;
  case Kind::Quotient:
    printFactor(operands[0], false);
    out << " floordiv ";
    return printFactor(operands[1], true);
  default:
    out << (getKind() == Kind::Minimum   ? "min("
            : getKind() == Kind::Maximum ? "max("
                                         : "reciprocal(");
    llvm::interleaveComma(operands, out, [&](Size operand) { operand.print(out, printSymbol); });
    out << ")";
  }
}

std::string Size::str() const {
  std::string text;
  llvm::raw_string_ostream out(text);
  print(out);
  return text;
}

std::string toString(ArrayRef<Size> sizes) {
  return "[" + llvm::join(llvm::map_range(sizes, [](Size size) { return size.str(); }), ", ") + "]";
}

AffineExpr toAffine(MLIRContext *context, Size size) {
  if (size.isConstant())
    return getAffineConstantExpr(size.hint(), context);
  // The factor stays outside, where MLIR finds it when it asks for an address's divisor.
  int64_t factor = size.getKnownDivisor() * (size.hint() < 0 ? -1 : 1);
  Size rest = (factor < 0 ? -size : size) / std::abs(factor);
  return getAffineSymbolExpr(SizeNode::of(rest).number, context) * factor;
}

Size toSize(AffineExpr expr) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return SizeNode::getByNumber(expr.getContext(), symbol.getPosition());
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Size lhs = toSize(binary.getLHS()), rhs = toSize(binary.getRHS());
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs;
  case AffineExprKind::Mod:
    return lhs % rhs;
  case AffineExprKind::CeilDiv:
    return ceilDiv(lhs, rhs);
  default:
    return lhs / rhs;
  }
}

} // namespace cg
