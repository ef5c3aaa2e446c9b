// The part of a compiled call that loops over tensors. python/cg_mlir/_torch/_bridge.pyi describes
// the functions.

#include "Arguments.h"
#include "cg/Runtime/cg_runtime.h"

#include <dlfcn.h>

using namespace cg::bridge;

namespace {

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
  PyObject *items = nullptr;
  auto &[tensors, written, varying, observed] = arguments;
  if (!PyArg_ParseTuple(parameters, "O!y#y#", &PyTuple_Type, &items, &written.bytes, &written.count,
                        &varying.bytes, &varying.count) ||
      !arguments.read(items))
    return nullptr;
  PyObject *integers = PyTuple_New(std::ssize(observed));
  for (Py_ssize_t i = 0; integers && i < std::ssize(observed); ++i)
    PyTuple_SetItem(integers, i, PyLong_FromLongLong(observed[i]));
  std::string_view key = arguments.describe();
  return Py_BuildValue("y#N", key.data(), static_cast<Py_ssize_t>(key.size()), integers);
}

PyObject *findOverlaps(PyObject * /*module*/, PyObject *parameters) {
  Arguments arguments;
  PyObject *items = nullptr;
  if (!PyArg_ParseTuple(parameters, "O!y#", &PyTuple_Type, &items, &arguments.written.bytes,
                        &arguments.written.count) ||
      !arguments.read(items))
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

  bool parse(PyObject *description, PyObject *dimensions) {
    const Place *first = nullptr;
    Py_ssize_t bytes = 0;
    PyObject *given = nullptr;
    if (!PyArg_ParseTuple(description, "kO!y#n", &program, &PyTuple_Type, &allocators, &first,
                          &bytes, &symbolCount) ||
        !PyArg_ParseTuple(dimensions, "O!O!", &PyTuple_Type, &layouts, &PyTuple_Type, &given))
      return false;
    places = {first, bytes / sizeof(Place)};
    integers.resize(PyTuple_Size(given));
    for (Py_ssize_t i = 0; i < std::ssize(integers); ++i)
      integers[i] = PyLong_AsLongLong(PyTuple_GetItem(given, i));
    return !PyErr_Occurred();
  }

  /// The list `slots` starts at slot `firstSlot`.
  bool allocate(PyObject *slots, Py_ssize_t firstSlot) const {
    for (Py_ssize_t number = 0, count = PyTuple_Size(allocators); number < count; ++number) {
      PyObject *pair = PyTuple_GetItem(allocators, number);
      PyObject *tensor =
          PyObject_CallObject(PyTuple_GetItem(pair, 1), PyTuple_GetItem(layouts, number));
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
      addresses[number] = static_cast<char *>(data) + (offset < 0 ? integers[~offset] : offset);
    }
    // A launch may wait for another thread's, and that one for the interpreter, to allocate.
    PyThreadState *thread = PyEval_SaveThread();
    cg_status status = cg_program_launch_sized(program, integers.data(), symbolCount,
                                               addresses.data(), addresses.size(), stream);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(status);
  }

  cg_program *program = nullptr;
  PyObject *allocators = nullptr, *layouts = nullptr;
  std::span<const Place> places;
  Py_ssize_t symbolCount = 0;
  std::vector<int64_t> integers;
};

PyObject *launch(PyObject * /*module*/, PyObject *parameters) {
  PyObject *description = nullptr, *dimensions = nullptr, *slots = nullptr;
  cg_stream stream = nullptr;
  Launch call;
  if (!PyArg_ParseTuple(parameters, "OOO!k", &description, &dimensions, &PyList_Type, &slots,
                        &stream) ||
      !call.parse(description, dimensions) || !call.allocate(slots, 0))
    return nullptr;
  return call.run({}, slots, stream);
}

PyObject *launchIfDescribed(PyObject * /*module*/, PyObject *parameters) {
  PyObject *description = nullptr, *dimensions = nullptr, *slots = nullptr, *items = nullptr;
  cg_stream stream = nullptr;
  const char *key = nullptr;
  const int64_t *integers = nullptr;
  Py_ssize_t keySize = 0, integerBytes = 0;
  Arguments arguments;
  Launch call;
  if (!PyArg_ParseTuple(parameters, "OOO!kO!(y#y#y#y#)", &description, &dimensions, &PyList_Type,
                        &slots, &stream, &PyTuple_Type, &items, &arguments.written.bytes,
                        &arguments.written.count, &arguments.varying.bytes,
                        &arguments.varying.count, &key, &keySize, &integers, &integerBytes) ||
      !call.parse(description, dimensions) || !arguments.read(items))
    return nullptr;
  std::vector<intptr_t> known(PyTuple_Size(items));
  for (const Tensor &tensor : arguments.tensors)
    known[tensor.number] = tensor.address;
  if (!std::ranges::equal(arguments.observed,
                          std::span(integers, integerBytes / sizeof(int64_t))) ||
      arguments.describe() != std::string_view(key, keySize))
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

#pragma clang diagnostic ignored "-Wreserved-identifier"
// NOLINTNEXTLINE(readability-identifier-naming): Python dictates the name.
PyMODINIT_FUNC PyInit__bridge() { return PyModule_Create(&definition); }
