// Merges roots into kernels: producers with consumers, then siblings that read the same tensor.

#include "Fusion.h"
#include "cg/Analysis/Alternatives.h"
#include "cg/Analysis/Gemms.h"
#include "cg/Analysis/Inputs.h"
#include "cg/Analysis/Layout.h"
#include "cg/Analysis/Matmuls.h"
#include "cg/Analysis/NormalForm.h"
#include "cg/Analysis/Reads.h"
#include "cg/Analysis/Riders.h"

#include <deque>

using namespace mlir;

namespace cg {
namespace {

constexpr size_t maxArguments = 192;
constexpr size_t maxMembers = 32;
/// The most matmuls in one kernel. Their accumulators must fit in a thread's registers.
constexpr int64_t maxMatmuls = 8;
/// Siblings further apart than this many roots would keep their results alive for too long.
constexpr size_t siblingWindow = 32;

constexpr StringLiteral differentSizes = "the two kernels have different sizes";

/// What the threads of a kernel iterate over. Positions are row-major offsets.
struct Domain {
  Size size = 0;
  AffineExpr position;
  /// In a reduction, the number of results, and the position of the one that `position` goes to.
  Size rows = 0;
  AffineExpr rowPosition;
  /// Otherwise, the address at which `position` is stored.
  AffineExpr address;

  bool isReduction() const { return rowPosition != nullptr; }
  bool operator==(const Domain &) const = default;
};

struct Group;

/// A root, or a library call.
struct Node {
  Value tensor;
  size_t number;
  Group *group;
  /// The size of the node's own iteration, a variable over it, and the positions it reads.
  Size size = 0;
  AffineExpr variable;
  SmallVector<std::pair<Value, AffineExpr>> reads;
  SmallVector<Node *> users;
};

struct Group {
  SmallVector<Node *> members;
  /// Absent for a library call and for a scatter, which merge with nothing, and for a cooperative
  /// op, which takes only an epilogue.
  std::optional<Domain> domain;
  CooperativeOpInterface leader;
};

class Grouper {
public:
  Grouper(Block &block, const SetVector<Value> &roots, RefusalHandler refuse)
      : block(block), roots(roots), refuse(refuse), space(block.getParentOp()->getContext()) {}

  SmallVector<SmallVector<Value>> run() {
    for (Operation &op : block)
      for (Value result : op.getResults())
        if (roots.contains(result) || (!isFusible(&op) && !isConstantLike(&op)))
          place(addNode(result));
    SmallVector<SmallVector<Value>> kernels;
    for (Group &group : groups) {
      llvm::sort(group.members, [](Node *a, Node *b) { return a->number < b->number; });
      if (!group.members.empty() && roots.contains(group.members.front()->tensor))
        kernels.push_back(llvm::map_to_vector(group.members, [](Node *n) { return n->tensor; }));
    }
    return kernels;
  }

private:
  enum class Role : uint8_t { Element, Row, Column };

  /// Equal sizes share a variable, so that equal domains have equal expressions.
  AffineExpr getVariable(Size size, Role role) {
    AffineExpr &variable = variables[{size, static_cast<int>(role)}];
    if (!variable)
      variable = space.simplify(space.addVariable(size));
    return variable;
  }

  bool isLoaded(Value tensor) const {
    Operation *producer = tensor.getDefiningOp();
    return roots.contains(tensor) || producer->getBlock() != &block || !isFusible(producer);
  }

  Node &addNode(Value tensor) {
    Group &group = groups.emplace_back();
    Node &node = nodes.emplace_back(tensor, nodes.size(), &group);
    group.members.push_back(&node);
    nodeOf[tensor] = &node;
    auto isStored = [&](Value value) { return isLoaded(value); };
    group.leader = tensor.getDefiningOp<CooperativeOpInterface>();
    if (group.leader)
      for (Value other : group.leader->getResults())
        if (Node *earlier = nodeOf.lookup(other); earlier && earlier->group != node.group)
          moveMembers(*earlier->group, *node.group);
    if (!roots.contains(tensor) || tensor.getDefiningOp<ScatterOp>() || group.leader) {
      for (Value operand : getTensorInputs(tensor.getDefiningOp()))
        for (const Read &read :
             collectReads(space, operand, space.addVariables(getShape(operand)), isStored))
          node.reads.emplace_back(read.tensor, nullptr);
      return node;
    }

    Operation *op = tensor.getDefiningOp();
    bool reduces = isa<ReduceOp, ContractOp>(op);
    SmallVector<Value> iterated = reduces ? getTensorInputs(op) : SmallVector{tensor};
    ArrayRef<Size> shape = getShape(iterated.front());
    node.size = getNumElements(shape);
    node.variable = getVariable(node.size, Role::Element);
    Index index = space.unflatten(node.variable, shape);
    for (Value each : iterated)
      for (const Read &read : collectReads(space, each, index, isStored, /*expandRoot=*/!reduces))
        node.reads.emplace_back(read.tensor, space.flatten(read.index, getShape(read.tensor)));
    group.domain = reduces ? getReductionDomain(op)
                           : Domain{node.size, node.variable, 0, nullptr,
                                    space.linearize(index, getStrides(tensor))};
    return node;
  }

  Domain getReductionDomain(Operation *op) {
    Value result = op->getResult(0);
    ArrayRef<Size> terms = getShape(op->getOperand(0));
    AffineExpr row = getVariable(getNumElements(result), Role::Row);
    Index kept = space.unflattenInMemoryOrder(row, getShape(result), getStrides(result)),
          index = kept;
    if (auto reduce = dyn_cast<ReduceOp>(op)) {
      ReductionShape shape(reduce);
      index = shape.getSourceIndex(space, row, getVariable(shape.columns, Role::Column));
    } else {
      index.push_back(getVariable(terms.back(), Role::Column));
    }
    return {getNumElements(terms), space.flatten(index, terms), getNumElements(result),
            space.flatten(kept, getShape(result)), nullptr};
  }

  void place(Node &node) {
    SmallVector<Node *> producers, siblings;
    for (auto [tensor, position] : node.reads) {
      if (Node *producer = nodeOf.lookup(tensor)) {
        producer->users.push_back(&node);
        producers.push_back(producer);
      }
      if (getNumElements(tensor) != node.size && !node.tensor.getDefiningOp<ContractOp>())
        continue;
      for (Node *reader : llvm::reverse(readers[{tensor, position}])) {
        if (reader->number + siblingWindow < node.number)
          break;
        siblings.push_back(reader);
      }
      readers[{tensor, position}].push_back(&node);
    }
    if (auto scatter = node.tensor.getDefiningOp<ScatterOp>())
      joinSort(node, scatter);
    if (!node.group->domain)
      return;
    for (Node *producer : producers)
      if (isEpilogue(node, *producer->group))
        return moveMembers(*producer->group, *node.group);
    // Siblings also merge if they read different results of one kernel, as the second halves of
    // split reductions do.
    for (Node *producer : node.group->domain->isReduction() ? producers : SmallVector<Node *>())
      for (Node *member : producer->group->members)
        for (Node *user : member->users)
          if (user->group->domain == node.group->domain &&
              user->number + siblingWindow >= node.number)
            siblings.push_back(user);
    // The latest producer goes first, since the others may reach this node through it.
    llvm::sort(producers, [](Node *a, Node *b) { return a->number > b->number; });
    for (Node *other : llvm::concat<Node *>(producers, siblings))
      if (other->group != node.group && other->group->domain &&
          findObstacle(*other->group, *node.group).empty())
        merge(*other->group, *node.group);
    for (Node *other :
         SetVector<Node *>(llvm::from_range, llvm::concat<Node *>(producers, siblings))) {
      if (other->group == node.group || !other->group->domain)
        continue;
      StringRef obstacle = findObstacle(*other->group, *node.group);
      // Where the sizes differ, the more useful remark is why the producer is stored and not
      // recomputed.
      if (obstacle.empty())
        merge(*other->group, *node.group);
      else if (obstacle != differentSizes || other->group->domain->isReduction())
        refuse(other->tensor, obstacle);
    }
  }

  static SmallVector<ReduceOp> getReductions(const Group &group) {
    SmallVector<ReduceOp> reductions;
    for (Node *member : group.members)
      if (auto reduce = member->tensor.getDefiningOp<ReduceOp>())
        reductions.push_back(reduce);
    return reductions;
  }

  /// Whether the reductions of `riders` go down the columns of the rows that `host` reduces.
  static bool ridesOn(const Group &riders, const Group &host) {
    SmallVector<ReduceOp> own = getReductions(riders), others = getReductions(host);
    return !own.empty() && llvm::any_of(others, [&](ReduceOp op) {
      return llvm::all_of(own, [&](ReduceOp rider) { return isColumnRider(rider, op); });
    }) && llvm::all_of(riders.members, [&](Node *member) {
      return member->size == host.domain->size;
    });
  }

  /// Whether one kernel can compute the riders of both groups, and nothing in it reads them.
  static bool haveSameRiders(const Group &a, const Group &b) {
    SmallVector<ReduceOp> all = getReductions(a);
    all.append(getReductions(b));
    SetVector<Type> types;
    for (Node *member : llvm::concat<Node *const>(a.members, b.members)) {
      auto rider = member->tensor.getDefiningOp<ReduceOp>();
      if (!rider || llvm::none_of(all, [&](ReduceOp op) { return isColumnRider(rider, op); }))
        continue;
      types.insert(rider.getType());
      if (llvm::any_of(member->users,
                       [&](Node *user) { return user->group == &a || user->group == &b; }))
        return false;
    }
    return types.size() <= 1;
  }

  static Domain getJointDomain(const Group &a, const Group &b) {
    return a.domain->isReduction() && !ridesOn(a, b) ? *a.domain : *b.domain;
  }

  /// A tile goes from shared memory straight to its places.
  void joinSort(Node &node, ScatterOp op) {
    Node *sort = nodeOf.lookup(op.getValues());
    auto isOwn = [&](Value places) {
      auto generic = places.getDefiningOp<linalg::GenericOp>();
      return generic && llvm::equal(generic.getInputs(), ValueRange(op.getValues())) &&
             !llvm::is_contained(getGathered(generic), op.getValues());
    };
    if (!isScatterOfSort(op) || !sort || sort->group->members.size() > 1 ||
        !llvm::all_of(op.getIndices(), isOwn) || reachesIndirectly(*sort->group, *node.group))
      return;
    moveMembers(*node.group, *sort->group);
  }

  /// Whether `node`, which is alone so far, can follow the cooperative op of `group` in its kernel.
  bool isEpilogue(Node &node, Group &group) {
    if (!group.leader || isa<SerialOp>(group.leader) || node.group->domain->isReduction() ||
        node.size != getNumElements(group.leader->getResult(0)))
      return false;
    bool followsMemory = isa<GemmOp>(group.leader);
    if (!followsMemory && !isSameRun(node, group.leader->getResult(0)))
      return false;
    auto getPosition = [&](Value tensor) {
      ArrayRef<Size> shape = getShape(tensor);
      return followsMemory ? space.flatten(space.unflattenInMemoryOrder(node.variable, shape,
                                                                        getStrides(tensor)),
                                           shape)
                           : node.variable;
    };
    auto isOwn = [&](std::pair<Value, AffineExpr> read) {
      Node *producer = nodeOf.lookup(read.first);
      return !producer || producer->group != &group ||
             (read.first != group.leader.getSummary() &&
              space.simplify(read.second.replace(node.variable, getPosition(node.tensor))) ==
                  getPosition(read.first));
    };
    auto others = llvm::filter_to_vector(node.reads, std::not_fn(isOwn));
    auto isInWindow = [&] {
      return followsMemory &&
             llvm::all_of(llvm::make_first_range(others),
                          [&](Value read) { return read.getDefiningOp() == group.leader; }) &&
             findWindow(cast<GemmOp>(*group.leader), node.tensor,
                        [&](Value tensor) { return isLoaded(tensor); });
    };
    return (others.empty() || isInWindow()) && !isKeptApart(group, *node.group) &&
           !isTooLarge(group, *node.group) && !reachesIndirectly(group, *node.group);
  }

  /// Whether the elements that are adjacent in `tensor` are also adjacent in the result of `node`.
  bool isSameRun(const Node &node, Value tensor) {
    IndexSpace own(tensor.getContext());
    AffineExpr offset = own.addVariable(node.size);
    Index index = own.unflattenInMemoryOrder(offset, getShape(tensor), getStrides(tensor));
    index = own.unflatten(own.flatten(index, getShape(tensor)), getShape(node.tensor));
    return own.getFirstStep(own.linearize(index, getStrides(node.tensor)), offset) == 1;
  }

  static bool isTooLarge(const Group &a, const Group &b) {
    size_t arguments = 0;
    for (Node *member : llvm::concat<Node *const>(a.members, b.members))
      arguments += member->reads.size() + 1;
    return a.members.size() + b.members.size() > maxMembers || arguments > maxArguments;
  }

  static void merge(Group &target, Group &source) {
    target.domain = getJointDomain(target, source);
    moveMembers(target, source);
  }

  static void moveMembers(Group &target, Group &source) {
    for (Node *member : source.members)
      member->group = &target;
    llvm::append_range(target.members, std::exchange(source.members, {}));
  }

  static bool isKeptApart(const Group &earlier, const Group &later) {
    return llvm::any_of(earlier.members, [&](Node *member) {
      auto relayout = member->tensor.getDefiningOp<RelayoutOp>();
      return relayout && relayout.getApart() && llvm::any_of(later.members, [&](Node *other) {
               return other->number > member->number;
             });
    });
  }

  StringRef findObstacle(Group &a, Group &b) {
    Domain domain = getJointDomain(a, b);
    for (const Domain &own : {*a.domain, *b.domain}) {
      if (own.size != domain.size && (own.isReduction() || own.size != domain.rows))
        return differentSizes;
      if (own.isReduction() && own != domain && !ridesOn(a, b) && !ridesOn(b, a))
        return "the two kernels reduce different dimensions";
      if (!domain.isReduction() && own != domain)
        return "the two kernels write in different orders";
    }
    if ((ridesOn(a, b) || ridesOn(b, a)) && takes(block.getParentOp(), Alternative::NoRiders))
      return "two kernels were timed to be faster";
    if (!haveSameRiders(a, b))
      return "the two kernels reduce different dimensions";
    auto members = llvm::concat<Node *>(a.members, b.members);
    auto isSum = [](Node *member) { return isa<ContractOp>(member->tensor.getDefiningOp()); };
    int64_t matmuls = llvm::count_if(members, isSum);
    if (matmuls > 0 && llvm::any_of(members, [&](Node *member) {
          return !isSum(member) && member->size != domain.rows;
        }))
      return "a matmul shares its kernel only with what has the size of its result";
    auto getSum = [&](const Group &group) {
      const auto *found = llvm::find_if(group.members, isSum);
      return found == group.members.end() ? ContractOp()
                                          : (*found)->tensor.getDefiningOp<ContractOp>();
    };
    if (getSum(a) && getSum(b) && !canShareThreads(getSum(a), getSum(b)))
      return "the two matmuls have different shapes";
    if (isKeptApart(a, b) || isKeptApart(b, a))
      return "it ends a branch, or saves what a scatter then overwrites";
    if (isTooLarge(a, b) || matmuls > maxMatmuls)
      return "the kernel would be too large";
    if (!readsOwnElements(a, b, domain) || !readsOwnElements(b, a, domain))
      return "its user reads elements that other threads compute";
    if (reachesIndirectly(a, b) || reachesIndirectly(b, a))
      return "another kernel or library call must run between the two";
    return {};
  }

  /// Whether each thread of `consumers` reads only the elements of `producers` that it would
  /// compute itself.
  bool readsOwnElements(const Group &consumers, const Group &producers, const Domain &domain) {
    auto getPosition = [&](Size size) {
      return size == domain.size ? domain.position : domain.rowPosition;
    };
    for (Node *consumer : consumers.members) {
      for (auto [tensor, position] : consumer->reads) {
        Node *producer = nodeOf.lookup(tensor);
        if (!producer || producer->group != &producers)
          continue;
        if (isa<AffineDimExpr>(consumer->variable))
          position =
              space.simplify(position.replace(consumer->variable, getPosition(consumer->size)));
        if (position != getPosition(getNumElements(tensor)))
          return false;
      }
    }
    return true;
  }

  /// Whether `to` depends on `from` through some third group, so that merging would make a cycle.
  static bool reachesIndirectly(Group &from, const Group &to) {
    SetVector<Group *> reached;
    reached.insert(&from);
    for (size_t next = 0; next < reached.size(); ++next)
      for (Node *member : reached[next]->members)
        for (Node *user : member->users) {
          if (user->group != &to)
            reached.insert(user->group);
          else if (next > 0)
            return true;
        }
    return false;
  }

  Block &block;
  const SetVector<Value> &roots;
  RefusalHandler refuse;
  IndexSpace space;
  std::deque<Node> nodes;
  std::deque<Group> groups;
  DenseMap<Value, Node *> nodeOf;
  DenseMap<std::pair<Value, AffineExpr>, SmallVector<Node *>> readers;
  DenseMap<std::pair<Size, int>, AffineExpr> variables;
};

} // namespace

SmallVector<SmallVector<Value>> groupRoots(Block &block, const SetVector<Value> &roots,
                                           RefusalHandler refuse) {
  return Grouper(block, roots, refuse).run();
}

} // namespace cg
