// A plan for people to read: its PTX, and its graphs in Graphviz's language.

#include "cg/Target/Plan.h"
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

void writeDot(const CompiledPlan &plan, raw_ostream &os) {
  os << "digraph " << quote(plan.table.name) << " {\n  node [shape=box];\n";
  for (auto [step, entry] : enumerate(plan.table.steps)) {
    const plan::GraphT *graph = entry->action.AsGraph();
    os << "  subgraph cluster_" << step << " {\n    label=\"step " << step << "\";\n";
    if (!graph)
      os << "    step" << step << " [label=" << plan::EnumNameAction(entry->action.type) << "];\n";
    for (size_t number = 0; graph && number < graph->nodes.size(); ++number) {
      const plan::NodeT &node = *graph->nodes[number];
      os << "    n" << step << "_" << number
         << " [label=" << quote(getTitle(plan.table, node.command) + "\n" + node.location)
         << (node.command.AsLibrary() ? ", style=filled" : "")
         << (graph->space == plan::Space::Host ? ", shape=ellipse" : "") << "];\n";
      for (plan::Edge edge : node.after)
        os << "    n" << step << "_" << edge.source() << " -> n" << step << "_" << number
           << (edge.kind() == plan::EdgeKind::Programmatic ? " [style=dashed];\n" : ";\n");
    }
    os << "  }\n";
  }
  os << "}\n";
}

} // namespace cg
