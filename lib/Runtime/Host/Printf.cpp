// CUDA's `vprintf`, which takes its arguments packed in a buffer, each at its natural alignment.

#include "Functions.h"

#include <cstdio>
#include <cstring>
#include <string_view>

namespace cg::runtime {
namespace {

class PackedArguments {
public:
  explicit PackedArguments(const char *bytes) : bytes(bytes) {}

  template <typename Value>
  Value take() {
    offset = (offset + sizeof(Value) - 1) / sizeof(Value) * sizeof(Value);
    Value value{};
    if (bytes)
      std::memcpy(static_cast<void *>(&value), bytes + offset, sizeof(Value));
    offset += sizeof(Value);
    return value;
  }

private:
  const char *bytes;
  size_t offset = 0;
};

/// `conversion` runs from a `%` to its letter.
void printOne(std::string conversion, PackedArguments &arguments) {
  for (size_t star = conversion.find('*'); star != std::string::npos; star = conversion.find('*'))
    conversion.replace(star, 1, std::to_string(arguments.take<int>()));
  const char *format = conversion.c_str();
  auto endsIn = [&](std::string_view letters) {
    return letters.find(conversion.back()) != std::string_view::npos;
  };
  if (endsIn("aAeEfFgG"))
    std::printf(format, arguments.take<double>());
  else if (endsIn("ps"))
    std::printf(format, arguments.take<const char *>());
  else if (endsIn("diouxX") && conversion.find('l') != std::string::npos)
    std::printf(format, arguments.take<long long>());
  else if (endsIn("cdiouxX"))
    std::printf(format, arguments.take<int>());
  else
    std::fputs(conversion == "%%" ? "%" : format, stdout);
}

} // namespace

int printPacked(const char *format, const char *packed) {
  PackedArguments arguments(packed);
  for (std::string_view rest = format; !rest.empty();) {
    bool isConversion = rest.front() == '%';
    size_t end = isConversion ? rest.find_first_not_of("-+ #0123456789.*hl", 1) : rest.find('%');
    std::string piece(
        rest.substr(0, isConversion && end != std::string_view::npos ? end + 1 : end));
    rest.remove_prefix(piece.size());
    if (isConversion)
      printOne(piece, arguments);
    else
      std::fputs(piece.c_str(), stdout);
  }
  return std::fflush(stdout);
}

} // namespace cg::runtime
