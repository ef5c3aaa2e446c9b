// The order of commands, and the bytes that they touch.

#ifndef CG_ANALYSIS_COMMANDGRAPH_H
#define CG_ANALYSIS_COMMANDGRAPH_H

#include "cg/Dialect/CG/CGOps.h"
#include "llvm/ADT/BitVector.h"

namespace cg {

/// The bytes of a buffer, relative to the argument, pool, constant or allocation that it is in.
struct Footprint {
  explicit Footprint(mlir::Value buffer);

  /// Exact for strided buffers, unless the search runs long or has symbols; then it errs towards
  /// true.
  bool overlaps(const Footprint &other) const;

  mlir::Value root;
  mlir::MemRefType type;
  Size begin, end;
};

/// Two uses of the same bytes, at least one a write. `first` does not come after `second`.
struct Conflict {
  unsigned first, second;
  BufferUse firstUse, secondUse;
};

/// Whether `command` may start while `predecessor`, whose token it takes, still runs.
bool mayOverlap(mlir::Operation *predecessor, mlir::Operation *command);

/// The commands of one region, numbered in program order, with the order that tokens give them.
class CommandGraph {
public:
  explicit CommandGraph(RegionOpInterface region);

  unsigned size() const { return commands.size(); }
  CommandOpInterface operator[](unsigned number) const { return commands[number]; }
  unsigned getNumber(mlir::Operation *command) const { return numbers.at(command); }
  bool precedes(unsigned first, unsigned second) const {
    return first < second && ancestors[second][first];
  }

  /// For each command, those that have ended when it starts. Its other ancestors end before it goes
  /// on from its early reads.
  llvm::SmallVector<llvm::BitVector> getEndedAtStart() const;
  /// The same for one command, given it for all `earlier` ones.
  llvm::BitVector getEndedAtNextStart(llvm::ArrayRef<llvm::BitVector> earlier) const;

  /// Leaves out some that follow from two others, through a write between them.
  void forEachConflict(llvm::function_ref<void(const Conflict &)> visit) const;

  /// For each command, all that come before it by a path of tokens.
  llvm::SmallVector<llvm::BitVector> getAncestors() const { return ancestors; }

private:
  llvm::SmallVector<CommandOpInterface> commands;
  llvm::DenseMap<mlir::Operation *, unsigned> numbers;
  llvm::SmallVector<llvm::BitVector> ancestors;
};

/// Reports each command that races with an earlier one, or whose own arguments clash.
mlir::LogicalResult checkRaces(RegionOpInterface region);

} // namespace cg

#endif
