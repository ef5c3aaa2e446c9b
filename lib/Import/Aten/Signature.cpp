#include "Signature.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

using namespace llvm;

namespace cg::aten {

static ParameterKind parseKind(StringRef text) {
  using enum ParameterKind;
  std::optional<ParameterKind> kind = StringSwitch<std::optional<ParameterKind>>(text)
                                          .Case("Tensor", Tensor)
                                          .Case("Tensor[]", Tensors)
                                          .Case("Operand", Operand)
                                          .Case("Condition", Condition)
                                          .Cases({"int", "bool"}, Integer)
                                          .Case("int[]", Integers)
                                          .Case("float", Number)
                                          .Case("str", String)
                                          .Case("dim", Dimension)
                                          .Case("dim[]", Dimensions)
                                          .Case("any", Ignored)
                                          .Default(std::nullopt);
  if (!kind)
    reportFatalInternalError("a lowering has a parameter of the unknown kind " + text);
  return *kind;
}

Signature::Signature(StringRef text) {
  for (StringRef item : split(text, ", ")) {
    if (item == "...") {
      allowsMore = true;
      break;
    }
    auto [kind, name] = item.split(' ');
    bool isOptional = kind.consume_back("?");
    parameters.push_back({parseKind(kind), name, isOptional});
  }
}

std::optional<size_t> Signature::find(StringRef name) const {
  for (auto [position, parameter] : enumerate(parameters))
    if (parameter.name == name)
      return position;
  return std::nullopt;
}

} // namespace cg::aten
