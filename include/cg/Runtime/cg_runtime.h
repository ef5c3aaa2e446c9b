/* The C API of the runtime. Any thread may call any function. */

#ifndef CG_RUNTIME_H
#define CG_RUNTIME_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CG_API __attribute__((visibility("default")))

typedef enum cg_status {
  CG_OK = 0,
  CG_INVALID_ARGUMENT = 1,
  CG_INVALID_PLAN = 2,
  /* A driver, library or GPU is missing or too old. */
  CG_UNAVAILABLE = 3,
  CG_OUT_OF_MEMORY = 4,
  /* An assertion or bounds check in a kernel failed. The program stays usable. */
  CG_CHECK_FAILED = 5,
  CG_DEVICE_ERROR = 6,
  /* The GPU had faulted before the call, so the fault is that of earlier work. */
  CG_EARLIER_ERROR = 7,
  /* The foreign handler reported a failure. */
  CG_FOREIGN_ERROR = 8
} cg_status;

/* The message of the last call on this thread that did not return CG_OK. */
CG_API const char *cg_last_error(void);

typedef enum cg_library { CG_DRIVER, CG_CUBLAS, CG_CUDNN } cg_library;

/* Describes the copy that cg would use, in text that lasts until this thread's next call. Gives
 * CG_UNAVAILABLE if there is none, or it is too old. */
CG_API cg_status cg_check_library(cg_library library, const char **description);

/* The disk cache, which holds machine code, and whatever a front end adds. `value` is NULL if there
 * is no entry, and lasts until this thread's next call. An entry that cannot be written is dropped.
 */
CG_API cg_status cg_cache_load(const char *key, const char **value, size_t *size);
CG_API cg_status cg_cache_store(const char *key, const char *value, size_t size);

/* Plans */

/* An entry point of a plan file. All entries of a file share its weights and its state. */
typedef struct cg_plan cg_plan;

typedef enum cg_element {
  CG_BOOL,
  CG_I8,
  CG_I16,
  CG_I32,
  CG_I64,
  CG_F16,
  CG_BF16,
  CG_F32,
  CG_F64,
  /* Complex numbers: pairs of f32, and of f64. */
  CG_C64,
  CG_C128,
  /* Only where the input's signature says so. It may be passed for CG_I8, and that for it. */
  CG_U8
} cg_element;

/* Strides count elements. */
typedef struct cg_tensor_type {
  cg_element element;
  size_t rank;
  const int64_t *shape;
  const int64_t *strides;
} cg_tensor_type;

typedef enum cg_role { CG_INPUT, CG_MUTATED, CG_OUTPUT } cg_role;

typedef struct cg_binding {
  cg_tensor_type type;
  cg_role role;
  int on_host;
  size_t alignment;
  /* The bytes from the first element to the end of the last. */
  size_t size;
} cg_binding;

/* A size that each call chooses, from `min` to `max`. The kernels were tuned for `hint`. */
typedef struct cg_symbol {
  const char *name;
  int64_t min, max, hint;
  /* That dimension of that binding is `factor * symbol + offset`. If `binding` is negative, no
   * tensor tells the value, and the caller must. */
  int64_t binding, dimension, factor, offset;
} cg_symbol;

/* A weight or a piece of state, from cg_mlir.export. Tied weights are listed under each name. */
typedef struct cg_held_tensor {
  /* `dtype` is PyTorch's name for it. `type` is as a binding would have it. */
  const char *name, *dtype;
  cg_tensor_type type;
  int is_state;
  size_t size;
  /* In host memory: the value that the file has. */
  const void *first_value;
} cg_held_tensor;

/* What depends on a symbol is -1 here: a size, a stride, a binding's bytes or the pool's. */
typedef struct cg_plan_info {
  size_t binding_count;
  const cg_binding *bindings;
  /* Graphs on the device, and their nodes. */
  size_t graph_count, node_count;
  size_t cublas_node_count, cudnn_node_count;
  /* The constants include the weights and the state. */
  size_t pool_size, constants_size;
  /* From cg_mlir.export: how a Python call maps to the bindings, in JSON. Otherwise empty. */
  const char *signature;
  size_t symbol_count;
  const cg_symbol *symbols;
  /* `chip` is the oldest GPU that runs the kernels, as in "sm_90". */
  const char *name, *chip;
  size_t kernel_count;
  const char *const *kernel_names;
  /* These describe the whole file. */
  size_t entry_count;
  const char *const *entry_names;
  size_t held_count;
  const cg_held_tensor *held;
} cg_plan_info;

/* Checks a plan file, and maps a private copy of it, so the file may change afterwards. Gives
 * its first entry. A plan holds machine code: load only those that you trust. */
CG_API cg_status cg_plan_load(const char *path, cg_plan **plan);
/* Another entry of the same file. Release each, in any order. */
CG_API cg_status cg_plan_get_entry(const cg_plan *plan, const char *name, cg_plan **entry);
CG_API void cg_plan_release(cg_plan *plan);
/* Valid until the plan is released. */
CG_API const cg_plan_info *cg_plan_get_info(const cg_plan *plan);
/* Writes a value for each symbol to `sizes`. `inputs` has a type for each binding that is not an
 * output, of which only the shape is read. Fails unless the plan serves those shapes. */
CG_API cg_status cg_plan_infer_sizes(const cg_plan *plan, const cg_tensor_type *inputs,
                                     size_t input_count, int64_t *sizes, size_t size_count);
/* The bindings for a value of each symbol, and so the types of the outputs. They last until this
 * thread calls this function again, or the plan is released. Fails unless the plan serves those
 * sizes. */
CG_API cg_status cg_plan_get_bindings(const cg_plan *plan, const int64_t *sizes, size_t size_count,
                                      const cg_binding **bindings);

/* Devices */

typedef struct cg_device cg_device;
/* A CUstream or cudaStream_t, or NULL for the default one. The host device ignores it. */
typedef void *cg_stream;

/* Provides arenas and constants. `allocate` returns memory aligned to 256 bytes, or NULL.
 * What it gives for a stream that is being captured must stay reserved for that graph after it is
 * released, as PyTorch's allocator ensures. */
typedef struct cg_allocator {
  void *(*allocate)(void *user, size_t size, cg_stream stream);
  void (*release)(void *user, void *memory);
  void *user;
} cg_allocator;

/* With a NULL `allocator`, memory comes from the driver. */
CG_API cg_status cg_device_open_cuda(int ordinal, const cg_allocator *allocator,
                                     cg_device **device);
/* With `checking`, nodes run in a random order drawn from `seed`, on poisoned pools and outputs. */
CG_API cg_status cg_device_open_host(int checking, uint64_t seed, cg_device **device);
CG_API void cg_device_release(cg_device *device);
/* As in "sm_90"; empty for the host device. */
CG_API const char *cg_device_get_chip(const cg_device *device);
/* For the compiler's option `multiprocessors`. 0 for the host device. */
CG_API int cg_device_get_multiprocessors(const cg_device *device);
/* Between calls, the device keeps at most `bytes` of scratch memory, and takes the rest from its
 * allocator in each call. That allocator must be ordered by streams, as PyTorch's is: it may reuse
 * released memory only after the work that is queued on the stream that it was allocated for. */
CG_API void cg_device_limit_idle_memory(cg_device *device, size_t bytes);
/* Reports a check that has failed in any program on the device, released ones too. Does not wait.
 */
CG_API cg_status cg_device_poll(cg_device *device);

/* For callers with no CUDA code of their own. Both copies have finished with host memory when they
 * return. */
CG_API cg_status cg_device_allocate(cg_device *device, size_t size, void **memory);
CG_API cg_status cg_device_free(cg_device *device, void *memory);
CG_API cg_status cg_device_upload(cg_device *device, void *target, const void *source, size_t size,
                                  cg_stream stream);
CG_API cg_status cg_device_read_back(cg_device *device, void *target, const void *source,
                                     size_t size, cg_stream stream);

/* Programs */

/* A plan, loaded on a device. It keeps both alive. If the plan has state, the caller must order
 * calls on different streams. */
typedef struct cg_program cg_program;

typedef struct cg_tensor {
  void *data;
  cg_tensor_type type;
} cg_tensor;

typedef struct cg_program_stats {
  /* Launches and instantiations of the device's graphs, and nodes patched for new addresses or
   * sizes. */
  uint64_t launches, instantiations, patches;
} cg_program_stats;

/* With weights and state of its own. */
CG_API cg_status cg_program_create(cg_plan *plan, cg_device *device, cg_program **program);
/* Before the first launch: times the algorithms of large matmuls and convolutions on scratch
 * memory, and takes the fastest. The disk cache keeps the choices. They may differ between runs
 * without it, and with them the last bits of results. */
CG_API cg_status cg_program_tune(cg_program *program);
/* Before the first launch: on a GPU, a failed check then ends in a device-side assertion. Nothing
 * can be read back after it, and the process cannot use that GPU again. This is for callers whose
 * other code uses results without `cg_program_wait`. */
CG_API cg_status cg_program_enable_assertions(cg_program *program);
/* Waits for the device first, and releases the device's idle scratch memory. */
CG_API void cg_program_release(cg_program *program);

/* Queues one call on `stream`, with a tensor for each binding. Types, strides and alignment must
 * match, and what is written must overlap nothing else. Addresses may differ from call to call,
 * and the tensors' shapes give the symbols their values. If `stream` is being captured, the call's
 * nodes join that graph, which keeps the program alive. */
CG_API cg_status cg_program_launch(cg_program *program, const cg_tensor *tensors, size_t count,
                                   cg_stream stream);
/* The same for a plan without symbols, and a caller that knows its tensors to have the types of the
 * bindings. */
CG_API cg_status cg_program_launch_at(cg_program *program, void *const *addresses, size_t count,
                                      cg_stream stream);
/* The same with a value for each symbol, in their order. The caller knows its tensors to have the
 * types that `cg_plan_get_bindings` gives for those. */
CG_API cg_status cg_program_launch_sized(cg_program *program, const int64_t *sizes,
                                         size_t size_count, void *const *addresses, size_t count,
                                         cg_stream stream);
/* Waits for `stream`, and reports a check that failed since the last report. */
CG_API cg_status cg_program_wait(cg_program *program, cg_stream stream);
/* With `debug`, a launch waits for earlier work, and then for each node in turn. A failure names
 * its node and source line. */
CG_API void cg_program_set_debug(cg_program *program, int debug);
CG_API cg_program_stats cg_program_get_stats(const cg_program *program);

/* States */

/* One copy of a file's state on a device, with the weights that its entries use. The caller must
 * order what uses a state on different streams. */
typedef struct cg_state cg_state;

/* Loads the weights, and gives the state its first values. `plan` is any entry of the file. */
CG_API cg_status cg_state_create(cg_plan *plan, cg_device *device, cg_state **state);
/* A further state, with the first values. It shares the weights, the kernels and the graphs. */
CG_API cg_status cg_state_create_sibling(cg_state *state, cg_state **sibling);
/* A state lasts until its programs are released too. Its end waits for the device. */
CG_API void cg_state_release(cg_state *state);
/* A program, to be released, that runs this entry on the state. Among siblings, those of one entry
 * share their settings, statistics and failed checks, and their "first launch". A setting that
 * is made already may be made again at any time. */
CG_API cg_status cg_state_create_program(cg_state *state, const char *entry, cg_program **program);
/* Restores the first values. Weights stay as they are. */
CG_API cg_status cg_state_reset(cg_state *state, cg_stream stream);
/* Copy a held tensor to or from host memory of exactly its type, after the work on `stream`. A
 * weight changes for all siblings. A wrong name or type changes nothing. */
CG_API cg_status cg_state_read(cg_state *state, const char *name, const cg_tensor *target,
                               cg_stream stream);
CG_API cg_status cg_state_write(cg_state *state, const char *name, const cg_tensor *source,
                                cg_stream stream);

/* Foreign calls */

/* Work on a GPU, as nodes that a graph can take. */
typedef struct cg_recording cg_recording;

/* Makes a plan's foreign calls. Both functions get a call's number, the addresses of its operands,
 * and the stream of the launch. They run on the launching thread with none of the runtime's locks
 * held, so they may launch programs themselves. */
typedef struct cg_foreign_handler {
  /* Queues the call's work on `stream`. Gives 0 on success. */
  int (*run)(void *user, size_t call, void *const *operands, cg_stream stream);
  /* Gives the same work as a recording, which the runtime releases. What that uses must last as
   * long as the program. NULL means that the call is to be run from now on. */
  cg_recording *(*record)(void *user, size_t call, void *const *operands, cg_stream stream);
  void *user;
} cg_foreign_handler;

/* Before the first launch. A plan with foreign calls cannot be launched without a handler. */
CG_API cg_status cg_program_set_foreign_handler(cg_program *program,
                                                const cg_foreign_handler *handler);
/* From now on this capturable call is recorded into its graph, once for each set of addresses and
 * sizes. Until then it is run, and its graph is launched in pieces around it. The handler may call
 * this. */
CG_API cg_status cg_program_allow_recording(cg_program *program, size_t call);
/* Waits for the device, destroys the program's graphs, and allows no recording until told again.
 * For when something that a recording uses is about to go. */
CG_API cg_status cg_program_forget_recordings(cg_program *program);

/* A stream to record on, which lasts as long as the process. Other threads may synchronize the
 * device while it is being captured. */
CG_API cg_status cg_device_create_recording_stream(cg_device *device, cg_stream *stream);
/* Records what `enqueue` queues on that stream, none of which runs. It fails if `enqueue` does not
 * give 0, waits for the stream, or copies host memory. */
CG_API cg_status cg_device_record(cg_device *device, cg_stream stream, int (*enqueue)(void *user),
                                  void *user, cg_recording **recording);
/* Runs a recording once and waits for it, so that a handler can test it. If `stream` is being
 * captured, the recording joins the capture instead. */
CG_API cg_status cg_recording_replay(cg_recording *recording, cg_stream stream);
CG_API void cg_recording_release(cg_recording *recording);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
