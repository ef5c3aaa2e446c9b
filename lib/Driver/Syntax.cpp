// What can be said of a file's text without parsing it.

#include "cg/Driver/Driver.h"
#include "cg/Support/Limits.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/LineIterator.h"
#include "llvm/Support/Regex.h"

using namespace llvm;

namespace cg {

/// The length of the string or the comment that `text` starts with, or else 1.
static size_t measureToken(StringRef text) {
  if (text.starts_with("//"))
    return text.find('\n');
  if (!text.starts_with("\""))
    return 1;
  size_t end = 0;
  do
    end = text.find('"', end + 1);
  while (end != StringRef::npos && (end - text.take_front(end).rtrim('\\').size()) % 2 == 1);
  return end == StringRef::npos ? end : end + 1;
}

namespace {

/// How deeply each alias of an attribute or a type nests, with those that it uses written out.
class AliasDepths {
public:
  /// `rest` starts at a token that `depth` brackets enclose. Gives its depth through aliases.
  unsigned visit(StringRef rest, unsigned depth) {
    if (rest.front() == '#' || rest.front() == '!') {
      StringRef name = rest.take_front(1 + rest.drop_front().take_while(isInName).size());
      if (depth == 0 && rest.drop_front(name.size()).ltrim().starts_with("="))
        current = &depths[name];
      else
        depth += depths.lookup(name);
    }
    if (depth == 0 && rest.front() == '\n' && current && *current > 0)
      current = nullptr;
    if (current)
      *current = std::max(*current, depth);
    return depth;
  }

private:
  static bool isInName(char each) { return isAlnum(each) || StringRef("_$.-").contains(each); }

  StringMap<unsigned> depths;
  /// The depth of the alias that is being defined.
  unsigned *current = nullptr;
};

} // namespace

Error checkNesting(MemoryBufferRef input) {
  // An affine expression nests once more for each operator, up to the next comma.
  SmallVector<unsigned> operators{0};
  unsigned depth = 0;
  char last = 0;
  AliasDepths aliases;
  for (StringRef rest = input.getBuffer(); !rest.empty(); rest = rest.substr(measureToken(rest))) {
    char next = rest.front();
    bool isArrow = next == '>' && last == '-', isComparison = rest.substr(1).starts_with("=");
    if (StringRef("([{").contains(next) || (next == '<' && !isComparison)) {
      operators.push_back(0);
      ++depth;
    } else if (operators.size() > 1 &&
               (StringRef(")]}").contains(next) || (next == '>' && !isArrow && !isComparison))) {
      depth -= operators.pop_back_val() + 1;
    } else if (StringRef(",:=").contains(next)) {
      depth -= std::exchange(operators.back(), 0);
    } else if (StringRef("+-*").contains(next) || rest.starts_with("div ") ||
               rest.starts_with("mod ")) {
      ++operators.back();
      ++depth;
    }
    last = next;
    auto refuse = [&](const char *subject, unsigned limit) {
      return createStringError(input.getBufferIdentifier() + ":" +
                               Twine(input.getBuffer().drop_back(rest.size()).count('\n') + 1) +
                               ": " + subject + " nest deeper than " + Twine(limit));
    };
    if (depth > limits::brackets)
      return refuse("brackets or operators", limits::brackets);
    if (aliases.visit(rest, depth) > limits::bracketsThroughAliases)
      return refuse("aliases", limits::bracketsThroughAliases);
  }
  return Error::success();
}

/// What older releases of MLIR wrote, and this one does not read.
static constexpr std::array outdatedSyntax{
    R"(linalg\.(init_tensor|pad_tensor|tensor_(expand|collapse)_shape|tensor_reshape|fill\())",
    R"(linalg\.(elemwise_(unary|binary)|(batch_)?matmul_transpose_[ab]|indexed_generic))",
    R"(arith\.(max|min)f |math\.abs |opaque<"|operand_segment_sizes)",
    R"(^ *(builtin\.)?func (private )?@|= (std\.)?constant |^ *assert %)"};

/// For a `tensor.expand_shape` without an `output_shape`, how to add it. Otherwise empty.
static std::string repairExpansion(StringRef text) {
  SmallVector<StringRef> groups;
  if (!Regex(R"(tensor\.expand_shape [^:]*\] : .* into tensor<(([0-9?]+x)*))")
           .match(text, &groups) ||
      text.contains("output_shape"))
    return "";
  std::string sizes = join(split(groups[1].rtrim('x'), 'x'), ", ");
  std::string advice =
      "this `tensor.expand_shape` is from an older MLIR release; put `output_shape [" + sizes +
      "]` before its colon";
  if (groups[1].contains('?'))
    return advice + ", with an `index` value in place of each `?`";
  return advice +
         ". This repairs all that have fixed sizes:\n"
         R"(  perl -pi -e 's/(tensor\.expand_shape \S+ \[[][\d, ]*\]) (: .* into tensor<((?:\d+x)*)[a-z])/)"
         R"("$1 output_shape [" . join(", ", split("x", $3)) . "] $2"/e' FILE)";
}

/// The name of a format that torch-mlir can write and cg does not read, if `text` is in one.
static StringRef findOtherFormat(StringRef text) {
  if (Regex(R"(= "?tosa\.[a-z])").match(text))
    return "TOSA";
  return Regex(R"(= "?(stablehlo|mhlo|chlo)\.[a-z])").match(text) ? "StableHLO" : "";
}

void explainSyntax(MemoryBufferRef input, raw_ostream &diagnostics) {
  constexpr StringLiteral advice = "export the model with output_type=\"linalg-on-tensors\" or "
                                   "\"torch\", and save `str(module)`\n";
  if (input.getBuffer().starts_with("ML\xefR")) {
    diagnostics << input.getBufferIdentifier()
                << ": note: this is bytecode, and cg reads torch-mlir's output as text; " << advice;
    return;
  }
  auto patterns = map_to_vector(outdatedSyntax, [](const char *pattern) { return Regex(pattern); });
  Regex startsIr(R"(^([#!][^ ]+ =|module|"?[a-z_]+\.[a-z_]+"? ?[@("]|func\.func |func ))");
  int64_t firstOther = 0;
  bool hasStarted = false;
  for (line_iterator line(input); !line.is_at_end() && !line->starts_with("{-#"); ++line) {
    // The rest of a long line is data.
    StringRef text = line->take_front(400).split("//").first.trim();
    auto note = [&](int64_t number) -> raw_ostream & {
      return diagnostics << input.getBufferIdentifier() << ":" << number << ": note: ";
    };
    if (!hasStarted && !text.empty() && !startsIr.match(text)) {
      firstOther = firstOther ? firstOther : line.line_number();
      continue;
    }
    hasStarted |= !text.empty();
    if (hasStarted && firstOther) {
      note(firstOther) << "this line is no IR, and may be log output; remove the lines before line "
                       << line.line_number() << "\n";
      return;
    }
    if (StringRef format = findOtherFormat(text); !format.empty()) {
      note(line.line_number()) << "this is " << format << ", which cg does not read; " << advice;
      return;
    }
    if (std::string repair = repairExpansion(text); !repair.empty()) {
      note(line.line_number()) << repair << "\n";
      return;
    }
    if (any_of(patterns, [&](const Regex &pattern) { return pattern.match(text); })) {
      note(line.line_number()) << "this is the syntax of an older MLIR release; export the model "
                                  "again, with a current torch-mlir\n";
      return;
    }
  }
}

} // namespace cg
