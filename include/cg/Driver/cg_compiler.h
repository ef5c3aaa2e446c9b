/* The C API of the compiler library. */

#ifndef CG_COMPILER_H
#define CG_COMPILER_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef void (*cg_text_callback)(const char *text, size_t size, void *user);

/* Runs --cg-pipeline with `options` on a file of IR, and writes the plan. Returns 0 on success.
 * Diagnostics go to `on_diagnostics`. `source_ops`, unless NULL, gets the number of ops in the
 * input's functions, not counting nested ones. */
int cg_compile(const char *input_path, const char *options, const char *plan_path,
               size_t *source_ops, cg_text_callback on_diagnostics, void *user);

/* Gives `on_callee` each ATen overload that has a lowering, as `aten.call` names it, with a
 * letter for each argument. Those that take a `scalar` are `o`, `c` and `_`, and all from a `*`. */
void cg_list_aten_callees(void (*on_callee)(const char *callee, const char *signature, void *user),
                          void *user);

/* Gives `on_refusal` each `aten.call` in a file that cannot be lowered: its number among the calls,
 * and the reason. */
void cg_find_aten_refusals(const char *input_path,
                           void (*on_refusal)(size_t call, const char *reason, void *user),
                           void *user);

int cg_opt_main(int argc, char **argv);
int cg_translate_main(int argc, char **argv);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
