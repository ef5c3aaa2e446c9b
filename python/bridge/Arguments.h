// Reads the tensors of a call. libtorch is not linked: its stable C functions are looked up in the
// process.

#ifndef CG_PYTHON_BRIDGE_ARGUMENTS_H
#define CG_PYTHON_BRIDGE_ARGUMENTS_H

#include <Python.h>

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

namespace cg::bridge {

template <typename Result>
using Getter = int32_t (*)(void *tensor, Result *result);

inline struct Torch {
  PyTypeObject *tensorType, *parameterType;
  /// Where a tensor's Python object holds its `at::Tensor`.
  Py_ssize_t offset;
  Getter<void *> getData;
  Getter<int64_t> getRank;
  Getter<int64_t *> getSizes, getStrides;
  Getter<int32_t> getDtype, getDeviceType, getDeviceIndex;
  size_t (*getElementSize)(int32_t dtype);
} torch;

/// Null unless `object` is a tensor.
inline void *getHandle(PyObject *object) {
  return object && (Py_TYPE(object) == torch.parameterType ||
                    PyObject_TypeCheck(object, torch.tensorType))
             ? reinterpret_cast<char *>(object) + torch.offset
             : nullptr;
}

struct Tensor {
  int64_t number = 0;
  int32_t dtype = 0, deviceType = 0, deviceIndex = 0;
  std::span<int64_t> sizes, strides;
  intptr_t address = 0;

  /// Fails for a tensor without plain memory.
  bool read(void *handle) {
    int64_t rank = 0, *sizeData = nullptr, *strideData = nullptr;
    void *data = nullptr;
    if (torch.getRank(handle, &rank) || torch.getSizes(handle, &sizeData) ||
        torch.getStrides(handle, &strideData) || torch.getDtype(handle, &dtype) ||
        torch.getDeviceType(handle, &deviceType) || torch.getDeviceIndex(handle, &deviceIndex) ||
        torch.getData(handle, &data))
      return false;
    sizes = {sizeData, static_cast<size_t>(rank)};
    strides = {strideData, static_cast<size_t>(rank)};
    address = reinterpret_cast<intptr_t>(data);
    return true;
  }

  intptr_t getEnd() const {
    int64_t span = 1;
    for (size_t i = 0; i < sizes.size(); ++i)
      span += (sizes[i] - 1) * strides[i];
    return address + span * static_cast<int64_t>(torch.getElementSize(dtype));
  }
};

/// A byte for each argument. Those past the end are zero.
struct Flags {
  bool has(int64_t number) const { return number < count && bytes[number]; }

  const char *bytes = nullptr;
  Py_ssize_t count = 0;
};

struct Arguments {
  bool read(PyObject *items) {
    tensors.reserve(PyTuple_Size(items));
    for (Py_ssize_t number = 0, count = PyTuple_Size(items); number < count; ++number) {
      PyObject *item = PyTuple_GetItem(items, number);
      void *handle = getHandle(item);
      if (handle && !tensors.emplace_back(number).read(handle)) {
        PyErr_Format(PyExc_TypeError, "argument %zd has no strided memory", number);
        return false;
      }
      if (!varying.has(number))
        continue;
      if (handle) {
        for (std::span<int64_t> integers : {tensors.back().sizes, tensors.back().strides})
          observed.insert(observed.end(), integers.begin(), integers.end());
      } else if (PyLong_Check(item) && observed.emplace_back(PyLong_AsLongLong(item)) == -1 &&
                 PyErr_Occurred()) {
        return false;
      }
    }
    return true;
  }

  /// For each tensor that overlaps a written one, directly or not: its number, the number of the
  /// lowest in that group, and the bytes from that one to it.
  std::vector<std::array<int64_t, 3>> findOverlaps() {
    std::vector<std::array<int64_t, 3>> overlaps;
    if (written.count == 0)
      return overlaps;
    auto getDevice = [](const Tensor &tensor) {
      return std::pair(tensor.deviceType, tensor.deviceIndex);
    };
    std::erase_if(tensors,
                  [](const Tensor &tensor) { return std::ranges::count(tensor.sizes, 0) > 0; });
    std::ranges::sort(tensors, {}, [&](const Tensor &t) {
      return std::tuple(getDevice(t), t.address, t.number);
    });
    for (auto first = tensors.begin(), last = first; first != tensors.end(); first = last) {
      bool isWritten = false;
      for (intptr_t end = first->getEnd();
           last != tensors.end() && getDevice(*last) == getDevice(*first) && last->address < end;
           ++last) {
        end = std::max(end, last->getEnd());
        isWritten |= written.has(last->number);
      }
      for (auto member = first; isWritten && last - first > 1 && member != last; ++member)
        overlaps.push_back({member->number, first->number, member->address - first->address});
    }
    std::ranges::sort(overlaps);
    return overlaps;
  }

  /// Lasts until this thread's next description.
  std::string_view describe() {
    // Seven bits a byte keep the key short, since Python hashes it.
    constexpr size_t maxValueBytes = 10;
    size_t values = 2;
    for (const Tensor &tensor : tensors)
      values += 8 + 2 * tensor.sizes.size();
    static thread_local std::vector<char> key;
    key.resize(std::max(key.size(), values * maxValueBytes));
    char *end = key.data();
    auto append = [&](uint64_t value) {
      for (; value > 127; value >>= 7)
        *end++ = static_cast<char>(value | 128);
      *end++ = static_cast<char>(value);
    };
    append(tensors.size());
    append(observed.size());
    for (const Tensor &tensor : tensors) {
      for (int64_t value :
           {int64_t(tensor.dtype), int64_t(tensor.deviceType), int64_t(tensor.deviceIndex) + 1,
            int64_t(std::countr_zero(uintptr_t(tensor.address) | 16)), std::ssize(tensor.sizes)})
        append(value);
      if (varying.has(tensor.number))
        continue;
      std::ranges::for_each(tensor.sizes, append);
      std::ranges::for_each(tensor.strides, append);
    }
    for (const auto &overlap : findOverlaps())
      std::ranges::for_each(overlap, append);
    return {key.data(), end};
  }

  std::vector<Tensor> tensors;
  Flags written, varying;
  /// The sizes and strides of the varying tensors, and the varying integers.
  std::vector<int64_t> observed;
};

} // namespace cg::bridge

#endif
