/* The C API of the compiler library. */

#ifndef CG_COMPILER_H
#define CG_COMPILER_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef void (*cg_text_callback)(const char *text, size_t size, void *user);

/* An argument that lies at `offset` in the weights or the state of the file that `cg_link` is to
 * write. One on the host becomes a constant instead, with the bytes of `data`. */
typedef struct cg_weight {
  size_t argument;
  int is_state;
  size_t offset;
  const char *data;
} cg_weight;

/* No string or callback may be NULL. */
typedef struct cg_job {
  const char *input_path, *output_path;
  /* Those of --cg-pipeline. The folder stands apart, so that it needs no quoting. */
  const char *options, *dump_folder;
  /* Write the JSON of Report.h, with the pipeline's remarks, in place of a plan. */
  int is_report;
  const cg_weight *weights;
  size_t weight_count;
  /* With the option `alternatives`, gets the name of each one that would change the plan, once or
   * more. Its last argument is NULL. */
  cg_text_callback on_alternative;
} cg_job;

/* Runs --cg-pipeline on a file of IR, and writes the plan. Returns 0 on success. `source_ops` gets
 * the number of ops in the input's functions, not counting nested ones. */
int cg_compile(const cg_job *job, size_t *source_ops, cg_text_callback on_diagnostics, void *user);

/* A plan that `cg_compile` wrote. */
typedef struct cg_entry {
  const char *name, *signature, *path;
} cg_entry;

/* Those of each kind come in the order of their offsets, which are multiples of 256 and leave no
 * other gaps. A further name repeats the offset. `element` is a value of `plan::ElementType`. */
typedef struct cg_named_tensor {
  const char *name, *dtype;
  int element;
  size_t rank;
  const int64_t *shape, *strides;
  int is_state;
  size_t offset, size;
  const char *data;
} cg_named_tensor;

/* Writes one file with these entries, and the tensors that they share. Returns 0 on success. */
int cg_link(const cg_entry *entries, size_t entry_count, const cg_named_tensor *tensors,
            size_t tensor_count, const char *output_path, cg_text_callback on_diagnostics);

/* While a task lasts, a terminal shows its activity, which `cg_show_progress` changes. Tasks nest.
 */
void cg_begin_task(const char *activity);
void cg_show_progress(const char *activity);
void cg_end_task(void);

/* Gives `on_callee` each ATen overload that has a lowering, as `aten.call` names it, with the
 * signature that lib/Import/Aten/Signature.h describes. */
void cg_list_aten_callees(void (*on_callee)(const char *callee, const char *signature, void *user),
                          void *user);

/* Gives `on_refusal` each `aten.call` in a file that cannot be lowered: its number among the calls,
 * and the reason. */
void cg_find_aten_refusals(const char *input_path,
                           void (*on_refusal)(size_t call, const char *reason, void *user),
                           void *user);

/* Gives `on_limit` each limit of cuDNN for `operation`, a value of `cg::CudnnOperation`. */
void cg_list_cudnn_limits(int operation,
                          void (*on_limit)(const char *quantity, int64_t min, int64_t max,
                                           int64_t multiple, void *user),
                          void *user);

int cg_opt_main(int argc, char **argv);
int cg_translate_main(int argc, char **argv);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
