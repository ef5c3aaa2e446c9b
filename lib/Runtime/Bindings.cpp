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

static void checkBinding(size_t number, const cg_binding &binding, const cg_tensor &tensor) {
  const cg_tensor_type &wanted = binding.type, &given = tensor.type;
  auto reject = [&](const auto &...parts) {
    return Error(CG_INVALID_ARGUMENT, "tensor ", number, parts...);
  };
  if (given.element != wanted.element)
    throw reject(" has elements of ", toText(given.element), ", and the plan needs ",
                 toText(wanted.element));
  if (given.rank > 0 && (!given.shape || !given.strides))
    throw reject(" lacks a shape or strides");
  if (!std::ranges::equal(std::span(given.shape, given.rank), std::span(wanted.shape, wanted.rank)))
    throw reject(" has shape ", toText(given.shape, given.rank), ", and the plan needs ",
                 toText(wanted.shape, wanted.rank));
  if (binding.size == 0)
    return;
  for (size_t i = 0; i < wanted.rank; ++i)
    if (wanted.shape[i] > 1 && given.strides[i] != wanted.strides[i])
      throw reject(" has strides ", toText(given.strides, given.rank), ", and the plan needs ",
                   toText(wanted.strides, wanted.rank));
  if (!tensor.data)
    throw reject(" has no data");
  if (reinterpret_cast<uintptr_t>(tensor.data) % binding.alignment != 0)
    throw reject(" is not aligned to ", binding.alignment, " bytes");
}

void checkBindings(const cg_plan_info &info, std::span<const cg_tensor> tensors) {
  if (tensors.size() != info.binding_count)
    throw Error(CG_INVALID_ARGUMENT, "the plan takes ", info.binding_count, " tensors, not ",
                tensors.size());
  for (size_t number = 0; number < tensors.size(); ++number)
    checkBinding(number, info.bindings[number], tensors[number]);

  auto getBegin = [&](size_t number) { return reinterpret_cast<uintptr_t>(tensors[number].data); };
  auto getEnd = [&](size_t number) { return getBegin(number) + info.bindings[number].size; };
  for (size_t written = 0; written < tensors.size(); ++written) {
    if (info.bindings[written].role == CG_INPUT)
      continue;
    for (size_t other = 0; other < tensors.size(); ++other)
      if (other != written &&
          std::max(getBegin(written), getBegin(other)) < std::min(getEnd(written), getEnd(other)))
        throw Error(CG_INVALID_ARGUMENT, "tensor ", written, " is written, and overlaps tensor ",
                    other);
  }
}

} // namespace cg::runtime
