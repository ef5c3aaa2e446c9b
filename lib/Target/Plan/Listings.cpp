// A plan for people to read: its PTX, and its graphs in Graphviz's language.

#include "cg/Target/Plan.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

using namespace llvm;

namespace cg {

void writePtx(const CompiledPlan &plan, raw_ostream &os) {
  for (const auto &kernel : plan.table.kernels)
    os << kernel->ptx;
}

/// Graphviz expands backslash sequences and HTML entities, even between quotes.
static std::string quote(StringRef text) {
  std::string quoted = "\"";
  for (char character : json::isUTF8(text) ? text.str() : json::fixUTF8(text)) {
    if (character == '"' || character == '\\')
      quoted += '\\';
    quoted += character == '\n' ? "\\n" : character == '&' ? "&amp;" : std::string(1, character);
  }
  return quoted + '"';
}

/// The bodies of a conditional are clusters, to which dotted edges lead.
static void writeNodes(const plan::PlanT &table, const plan::GraphT &graph,
                       const std::string &prefix, raw_ostream &os) {
  for (auto [number, node] : enumerate(graph.nodes)) {
    std::string name = prefix + utostr(number);
    os << "    " << name
       << " [label=" << quote(getTitle(table, node->command) + "\n" + node->location)
       << (node->command.AsLibrary() ? ", style=filled" : "")
       << (node->command.AsForeign() ? ", style=rounded" : "")
       << (graph.space == plan::Space::Host ? ", shape=ellipse" : "") << "];\n";
    for (plan::Edge edge : node->after)
      os << "    " << prefix << edge.source() << " -> " << name
         << (edge.kind() == plan::EdgeKind::Programmatic ? " [style=dashed];\n" : ";\n");
    const plan::ConditionalT *conditional = node->command.AsConditional();
    for (size_t body = 0; conditional && body < conditional->bodies.size(); ++body) {
      std::string inner = name + "_" + utostr(body) + "_";
      os << "    subgraph cluster_" << inner << " {\n    label=" << (body == 0 ? "true" : "false")
         << ";\n";
      writeNodes(table, *conditional->bodies[body], inner, os);
      os << "    }\n";
      if (!conditional->bodies[body]->nodes.empty())
        os << "    " << name << " -> " << inner << "0 [style=dotted];\n";
    }
  }
}

void writeDot(const CompiledPlan &plan, raw_ostream &os) {
  os << "digraph " << quote(plan.table.name) << " {\n  node [shape=box];\n";
  for (auto [step, entry] : enumerate(plan.table.steps)) {
    os << "  subgraph cluster_" << step << " {\n    label=\"step " << step << "\";\n";
    if (const plan::GraphT *graph = entry->action.AsGraph())
      writeNodes(plan.table, *graph, "n" + utostr(step) + "_", os);
    else if (const plan::ForeignT *call = entry->action.AsForeign())
      os << "    step" << step << " [label=" << quote(call->callee + "\n" + call->location)
         << ", style=rounded];\n";
    else
      os << "    step" << step << " [label=" << plan::EnumNameAction(entry->action.type) << "];\n";
    os << "  }\n";
  }
  os << "}\n";
}

} // namespace cg
