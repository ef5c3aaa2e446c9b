/* run_plan PLAN [cuda]: runs a plan of contiguous f32 tensors, with every input element 4 and each
 * symbol at its hint, and prints the last element of each output. */

#include "cg/Runtime/cg_runtime.h"

#include <stdio.h>
#include <stdlib.h>

static void check(cg_status status) {
  if (status == CG_OK)
    return;
  fprintf(stderr, "%s\n", cg_last_error());
  exit(1);
}

static void fill(cg_device *device, void *tensor, size_t size) {
  float *values = malloc(size);
  for (size_t i = 0; values && i < size / sizeof(float); ++i)
    values[i] = 4;
  check(cg_device_upload(device, tensor, values, size, NULL));
  free(values);
}

int main(int argc, char **argv) {
  cg_plan *plan = NULL;
  cg_device *device = NULL;
  cg_program *program = NULL;
  check(cg_plan_load(argc > 1 ? argv[1] : NULL, &plan));
  check(argc > 2 ? cg_device_open_cuda(/*ordinal=*/0, /*allocator=*/NULL, &device)
                 : cg_device_open_host(/*checking=*/0, /*seed=*/0, &device));
  check(cg_program_create(plan, device, &program));

  const cg_plan_info *info = cg_plan_get_info(plan);
  int64_t *sizes = calloc(info->symbol_count + 1, sizeof(int64_t));
  for (size_t i = 0; sizes && i < info->symbol_count; ++i)
    sizes[i] = info->symbols[i].hint;
  const cg_binding *bindings = NULL;
  check(cg_plan_get_bindings(plan, sizes, info->symbol_count, &bindings));
  free(sizes);

  cg_tensor *tensors = calloc(info->binding_count, sizeof(cg_tensor));
  if (!tensors)
    return 1;
  for (size_t i = 0; i < info->binding_count; ++i) {
    tensors[i].type = bindings[i].type;
    check(cg_device_allocate(device, bindings[i].size, &tensors[i].data));
    if (bindings[i].role != CG_OUTPUT)
      fill(device, tensors[i].data, bindings[i].size);
  }
  check(cg_program_launch(program, tensors, info->binding_count, /*stream=*/NULL));
  check(cg_program_wait(program, NULL));

  for (size_t i = 0; i < info->binding_count; ++i) {
    float last = 0;
    const char *end = (const char *)tensors[i].data + bindings[i].size;
    check(cg_device_read_back(device, &last, end - sizeof(last), sizeof(last), NULL));
    if (bindings[i].role == CG_OUTPUT)
      printf("%g\n", last);
    check(cg_device_free(device, tensors[i].data));
  }
  free(tensors);
  cg_program_release(program);
  cg_device_release(device);
  cg_plan_release(plan);
  return 0;
}
