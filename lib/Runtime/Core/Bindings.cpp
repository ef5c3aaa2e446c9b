// Kernels are compiled for exact types, strides and alignments, and for outputs that overlap
// nothing.

#include "Program.h"

#include <algorithm>

namespace cg::runtime {

static std::string toText(const int64_t *values, size_t count) {
  std::string text = "[";
  for (size_t i = 0; i < count; ++i)
    text += (i == 0 ? "" : ", ") + std::to_string(values[i]);
  return text + "]";
}

static const char *toText(cg_element element) {
  return plan::EnumNameElementType(static_cast<plan::ElementType>(element));
}

void checkType(std::string_view name, const cg_tensor_type &wanted, const cg_tensor_type &given) {
  auto reject = [&](const auto &...parts) {
    return Error(CG_INVALID_ARGUMENT, "tensor ", name, parts...);
  };
  auto dropSign = [](cg_element element) { return element == CG_U8 ? CG_I8 : element; };
  if (dropSign(given.element) != dropSign(wanted.element))
    throw reject(" has elements of ", toText(given.element), ", and the plan needs ",
                 toText(wanted.element));
  if (given.rank > 0 && (!given.shape || !given.strides))
    throw reject(" lacks a shape or strides");
  if (!std::ranges::equal(std::span(given.shape, given.rank), std::span(wanted.shape, wanted.rank)))
    throw reject(" has shape ", toText(given.shape, given.rank), ", and the plan needs ",
                 toText(wanted.shape, wanted.rank));
  if (std::ranges::count(std::span(wanted.shape, wanted.rank), 0) > 0)
    return;
  for (size_t i = 0; i < wanted.rank; ++i)
    if (wanted.shape[i] > 1 && given.strides[i] != wanted.strides[i])
      throw reject(" has strides ", toText(given.strides, given.rank), ", and the plan needs ",
                   toText(wanted.strides, wanted.rank));
}

void checkTypes(Bindings bindings, std::span<const cg_tensor> tensors) {
  for (size_t number = 0; tensors.size() == bindings.size() && number < tensors.size(); ++number)
    checkType(std::to_string(number), bindings[number].type, tensors[number].type);
}

static void checkOverlaps(Bindings bindings, Addresses addresses) {
  struct Range {
    uintptr_t begin, end;
    size_t number;
  };
  auto getRange = [&](size_t number) {
    auto begin = reinterpret_cast<uintptr_t>(addresses[number]);
    return Range{begin, begin + bindings[number].size, number};
  };
  auto reject = [](const Range &written, const Range &other) {
    return Error(CG_INVALID_ARGUMENT, "tensor ", written.number,
                 " is written, and overlaps tensor ", other.number);
  };
  std::vector<Range> written;
  for (size_t number = 0; number < addresses.size(); ++number)
    if (bindings[number].role != CG_INPUT && bindings[number].size > 0)
      written.push_back(getRange(number));
  std::ranges::sort(written, {},
                    [](const Range &range) { return std::pair(range.begin, range.number); });
  for (size_t i = 1; i < written.size(); ++i)
    if (written[i].begin < written[i - 1].end)
      throw reject(written[i - 1], written[i]);
  for (size_t number = 0; number < addresses.size(); ++number) {
    Range read = getRange(number);
    if (bindings[number].role != CG_INPUT || read.begin == read.end)
      continue;
    auto next = std::ranges::upper_bound(written, read.begin, {}, &Range::end);
    if (next != written.end() && next->begin < read.end)
      throw reject(*next, read);
  }
}

void checkAddresses(Bindings bindings, Addresses addresses) {
  if (addresses.size() != bindings.size())
    throw Error(CG_INVALID_ARGUMENT, "the plan takes ", bindings.size(), " tensors, not ",
                addresses.size());
  for (size_t number = 0; number < addresses.size(); ++number) {
    const cg_binding &binding = bindings[number];
    if (binding.size > 0 && !addresses[number])
      throw Error(CG_INVALID_ARGUMENT, "tensor ", number, " has no data");
    if (binding.size > 0 &&
        (reinterpret_cast<uintptr_t>(addresses[number]) & (binding.alignment - 1)) != 0)
      throw Error(CG_INVALID_ARGUMENT, "tensor ", number, " is not aligned to ", binding.alignment,
                  " bytes");
  }
  checkOverlaps(bindings, addresses);
}

} // namespace cg::runtime
