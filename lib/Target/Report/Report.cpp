#include "cg/Target/Report.h"
#include "cg/Analysis/CommandGraph.h"
#include "cg/Support/Locations.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
namespace json = llvm::json;

namespace cg {

json::Array describeLines(Location loc) {
  SetVector<Location> places;
  loc->walk([&](Location each) {
    if (isa<FileLineColRange>(each))
      places.insert(each);
    return WalkResult::advance();
  });
  json::Array lines;
  for (Location place : places)
    lines.push_back(json::fixUTF8(describeLocation(place)));
  return lines;
}

namespace {

class Reporter {
public:
  json::Array describeNodes(func::FuncOp function) {
    json::Array nodes;
    int64_t graphCount = 0;
    for (Operation &step : function.front()) {
      if (isa<UploadOp, ReadBackOp, SynchronizeOp, DirectCallOp>(step))
        nodes.push_back(describe(&step));
      auto region = dyn_cast<RegionOpInterface>(step);
      if (!region || region.getBlock().getOps<CommandOpInterface>().empty())
        continue;
      bool onHost = isa<HostOp>(step);
      graphCount += !onHost;
      for (CommandOpInterface command : region.getBlock().getOps<CommandOpInterface>()) {
        json::Object node = describe(command);
        node["graph"] = onHost ? json::Value("host") : json::Value(graphCount);
        addEdges(command, node);
        nodes.push_back(std::move(node));
      }
    }
    return nodes;
  }

  /// `pool` starts at `offset`. Symbolic sizes are given at their hints.
  void addBuffers(PoolOp pool, int64_t offset, json::Array &buffers) const {
    for (Operation *user : pool->getUsers()) {
      SmallVector<int64_t> uses;
      addUses(user, uses);
      if (uses.empty())
        continue;
      Footprint footprint(cast<SliceOp>(user));
      buffers.push_back(json::Object{{"offset", offset + footprint.begin.hint()},
                                     {"size", (footprint.end - footprint.begin).hint()},
                                     {"first", *llvm::min_element(uses)},
                                     {"last", *llvm::max_element(uses)}});
    }
  }

private:
  json::Object describe(Operation *op) {
    numbers.try_emplace(op, numbers.size());
    json::Object node{{"kind", op->getName().stripDialect()},
                      {"lines", describeLines(op->getLoc())}};
    if (auto launch = dyn_cast<LaunchOp>(op))
      node["name"] = launch.getKernel().getLeafReference().getValue();
    if (auto library = dyn_cast<LibraryOp>(op))
      node["name"] = library.getRoutine().getAbstractAttribute().getName();
    if (isa<RecordedCallOp, DirectCallOp>(op))
      node["name"] = json::fixUTF8(op->getAttrOfType<StringAttr>("callee").getValue());
    if (auto conditional = dyn_cast<ConditionalOp>(op)) {
      json::Array &bodies = *(node["bodies"] = json::Array()).getAsArray();
      for (auto name : conditional.getBodies().getAsRange<FlatSymbolRefAttr>())
        bodies.push_back(
            Reporter().describeNodes(SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(op, name)));
    }
    return node;
  }

  void addEdges(CommandOpInterface command, json::Object &node) const {
    json::Array after;
    for (Value token : command.getAfter())
      after.push_back(json::Object{{"node", numbers.at(token.getDefiningOp())},
                                   {"overlaps", mayOverlap(token.getDefiningOp(), command)}});
    node["after"] = std::move(after);
  }

  void addUses(Operation *op, SmallVector<int64_t> &uses) const {
    if (!isa<SliceOp>(op))
      return uses.push_back(numbers.at(op));
    for (Operation *user : op->getUsers())
      addUses(user, uses);
  }

  DenseMap<Operation *, int64_t> numbers;
};

} // namespace

json::Object describeProgram(ModuleOp module) {
  auto function = *llvm::find_if(module.getOps<func::FuncOp>(),
                                 [](func::FuncOp each) { return each.isPublic(); });
  Reporter reporter;
  json::Array nodes = reporter.describeNodes(function), buffers;
  int64_t bytes = 0;
  for (PoolOp pool : function.getOps<PoolOp>()) {
    if (isHostBuffer(pool.getType()))
      continue;
    reporter.addBuffers(pool, bytes, buffers);
    bytes += roundUp(getSpanBytes(pool.getType()), poolAlignment).hint();
  }
  return json::Object{
      {"nodes", std::move(nodes)}, {"pool", bytes}, {"buffers", std::move(buffers)}};
}

} // namespace cg
