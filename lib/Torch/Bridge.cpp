// The part of a compiled call that loops over tensors. python/cg_mlir/_torch/_bridge.pyi describes
// the functions. libtorch is not linked: its stable C functions are looked up in the process.

#include <Python.h>

#include "cg/Runtime/cg_runtime.h"

#include <algorithm>
#include <array>
#include <bit>
#include <dlfcn.h>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

namespace {

template <typename Result>
using Getter = int32_t (*)(void *tensor, Result *result);

struct Torch {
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
void *getHandle(PyObject *object) {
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

struct Arguments {
  /// Takes a tuple, and a byte for each of its items that says whether it is written.
  bool parse(PyObject *parameters) {
    PyObject *items = nullptr;
    return PyArg_ParseTuple(parameters, "O!y#", &PyTuple_Type, &items, &written, &writtenCount) &&
           read(items);
  }

  bool read(PyObject *items) {
    tensors.reserve(PyTuple_Size(items));
    for (Py_ssize_t number = 0, count = PyTuple_Size(items); number < count; ++number) {
      void *handle = getHandle(PyTuple_GetItem(items, number));
      if (handle && !tensors.emplace_back(number).read(handle)) {
        PyErr_Format(PyExc_TypeError, "argument %zd has no strided memory", number);
        return false;
      }
    }
    return true;
  }

  /// For each tensor that overlaps a written one, directly or not: its number, the number of the
  /// lowest in that group, and the bytes from that one to it.
  std::vector<std::array<int64_t, 3>> findOverlaps() {
    std::vector<std::array<int64_t, 3>> overlaps;
    if (writtenCount == 0)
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
        isWritten |= last->number < writtenCount && written[last->number];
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
    size_t values = 1;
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
    for (const Tensor &tensor : tensors) {
      for (int64_t value :
           {int64_t(tensor.dtype), int64_t(tensor.deviceType), int64_t(tensor.deviceIndex) + 1,
            int64_t(std::countr_zero(uintptr_t(tensor.address) | 16)), std::ssize(tensor.sizes)})
        append(value);
      std::ranges::for_each(tensor.sizes, append);
      std::ranges::for_each(tensor.strides, append);
    }
    for (const auto &overlap : findOverlaps())
      std::ranges::for_each(overlap, append);
    return {key.data(), end};
  }

  std::vector<Tensor> tensors;
  const char *written = nullptr;
  Py_ssize_t writtenCount = 0;
};

PyObject *bind(PyObject * /*module*/, PyObject *parameters) {
  const char *path = nullptr;
  if (!PyArg_ParseTuple(parameters, "O!O!ny", &PyType_Type, &torch.tensorType, &PyType_Type,
                        &torch.parameterType, &torch.offset, &path))
    return nullptr;
  void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
  auto find = [&]<typename Function>(Function &function, const char *name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    return function != nullptr;
  };
  if (library && find(torch.getData, "aoti_torch_get_data_ptr") &&
      find(torch.getRank, "aoti_torch_get_dim") && find(torch.getSizes, "aoti_torch_get_sizes") &&
      find(torch.getStrides, "aoti_torch_get_strides") &&
      find(torch.getDtype, "aoti_torch_get_dtype") &&
      find(torch.getDeviceType, "aoti_torch_get_device_type") &&
      find(torch.getDeviceIndex, "aoti_torch_get_device_index") &&
      find(torch.getElementSize, "aoti_torch_dtype_element_size"))
    Py_RETURN_NONE;
  return PyErr_Format(PyExc_ImportError, "cg cannot find PyTorch's stable C functions in %s", path);
}

PyObject *describe(PyObject * /*module*/, PyObject *parameters) {
  Arguments arguments;
  if (!arguments.parse(parameters))
    return nullptr;
  std::string_view key = arguments.describe();
  return PyBytes_FromStringAndSize(key.data(), std::ssize(key));
}

PyObject *findOverlaps(PyObject * /*module*/, PyObject *parameters) {
  Arguments arguments;
  if (!arguments.parse(parameters))
    return nullptr;
  auto overlaps = arguments.findOverlaps();
  PyObject *list = PyList_New(std::ssize(overlaps));
  for (Py_ssize_t i = 0; list && i < std::ssize(overlaps); ++i)
    PyList_SetItem(list, i, Py_BuildValue("lll", overlaps[i][0], overlaps[i][1], overlaps[i][2]));
  return list;
}

/// A launch of a plan, on the tensors in numbered slots.
struct Launch {
  struct Place {
    int64_t slot, offset;
  };

  bool parse(PyObject *description) {
    const Place *first = nullptr;
    Py_ssize_t bytes = 0;
    if (!PyArg_ParseTuple(description, "kO!y#", &program, &PyTuple_Type, &allocators, &first,
                          &bytes))
      return false;
    places = {first, bytes / sizeof(Place)};
    return true;
  }

  /// The list `slots` starts at slot `firstSlot`.
  bool allocate(PyObject *slots, Py_ssize_t firstSlot) const {
    for (Py_ssize_t number = 0, count = PyTuple_Size(allocators); number < count; ++number) {
      PyObject *pair = PyTuple_GetItem(allocators, number);
      PyObject *tensor = PyObject_CallNoArgs(PyTuple_GetItem(pair, 1));
      if (!tensor || PyList_SetItem(slots, PyLong_AsSsize_t(PyTuple_GetItem(pair, 0)) - firstSlot,
                                    tensor) != 0)
        return false;
    }
    return true;
  }

  /// Gives the status. The slots before those in the list have the addresses in `known`.
  PyObject *run(std::span<const intptr_t> known, PyObject *slots, cg_stream stream) const {
    std::vector<void *> addresses(places.size());
    for (size_t number = 0; number < places.size(); ++number) {
      auto [slot, offset] = places[number];
      void *data = slot < std::ssize(known) ? std::bit_cast<void *>(known[slot]) : nullptr;
      if (slot >= std::ssize(known)) {
        void *handle = getHandle(PyList_GetItem(slots, slot - std::ssize(known)));
        if (!handle || torch.getData(handle, &data))
          return PyErr_Format(PyExc_TypeError, "binding %zu has no tensor", number);
      }
      addresses[number] = static_cast<char *>(data) + offset;
    }
    // A launch may wait for another thread's, and that one for the interpreter, to allocate.
    PyThreadState *thread = PyEval_SaveThread();
    cg_status status = cg_program_launch_at(program, addresses.data(), addresses.size(), stream);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(status);
  }

  cg_program *program = nullptr;
  PyObject *allocators = nullptr;
  std::span<const Place> places;
};

PyObject *launch(PyObject * /*module*/, PyObject *parameters) {
  PyObject *description = nullptr, *slots = nullptr;
  cg_stream stream = nullptr;
  Launch call;
  if (!PyArg_ParseTuple(parameters, "OO!k", &description, &PyList_Type, &slots, &stream) ||
      !call.parse(description) || !call.allocate(slots, 0))
    return nullptr;
  return call.run({}, slots, stream);
}

PyObject *launchIfDescribed(PyObject * /*module*/, PyObject *parameters) {
  PyObject *description = nullptr, *slots = nullptr, *items = nullptr;
  cg_stream stream = nullptr;
  const char *key = nullptr;
  Py_ssize_t keySize = 0;
  Arguments arguments;
  Launch call;
  if (!PyArg_ParseTuple(parameters, "OO!kO!y#y#", &description, &PyList_Type, &slots, &stream,
                        &PyTuple_Type, &items, &arguments.written, &arguments.writtenCount, &key,
                        &keySize) ||
      !call.parse(description) || !arguments.read(items))
    return nullptr;
  std::vector<intptr_t> known(PyTuple_Size(items));
  for (const Tensor &tensor : arguments.tensors)
    known[tensor.number] = tensor.address;
  if (arguments.describe() != std::string_view(key, keySize))
    Py_RETURN_NONE;
  return call.allocate(slots, std::ssize(known)) ? call.run(known, slots, stream) : nullptr;
}

PyObject *poll(PyObject * /*module*/, PyObject *device) {
  return PyLong_FromLong(cg_device_poll(static_cast<cg_device *>(PyLong_AsVoidPtr(device))));
}

std::array<PyMethodDef, 7> functions{{{"bind", bind, METH_VARARGS},
                                      {"describe", describe, METH_VARARGS},
                                      {"find_overlaps", findOverlaps, METH_VARARGS},
                                      {"launch", launch, METH_VARARGS},
                                      {"launch_if_described", launchIfDescribed, METH_VARARGS},
                                      {"poll", poll, METH_O},
                                      {}}};
PyModuleDef definition{.m_base = PyModuleDef_HEAD_INIT,
                       .m_name = "_bridge",
                       .m_size = -1,
                       .m_methods = functions.data()};

} // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): Python's name.
PyMODINIT_FUNC PyInit__bridge() { return PyModule_Create(&definition); }
