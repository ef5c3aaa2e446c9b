/* Runs the plan of host_step.mlir on the host device, with every input element 4. */

#include "cg/Runtime/cg_runtime.h"

#include <stdio.h>
#include <stdlib.h>

static void check(cg_status status) {
  if (status == CG_OK)
    return;
  fprintf(stderr, "%s\n", cg_last_error());
  exit(1);
}

int main(int argc, char **argv) {
  cg_plan *plan = NULL;
  cg_device *device = NULL;
  cg_program *program = NULL;
  check(cg_plan_load(argc > 1 ? argv[1] : NULL, &plan));
  check(cg_device_open_host(/*checking=*/0, /*seed=*/0, &device));
  check(cg_program_create(plan, device, &program));

  const cg_binding *bindings = cg_plan_get_info(plan)->bindings;
  cg_tensor tensors[2];
  for (int i = 0; i < 2; ++i) {
    tensors[i].type = bindings[i].type;
    check(cg_device_allocate(device, bindings[i].size, &tensors[i].data));
  }
  float values[100];
  for (int i = 0; i < 100; ++i)
    values[i] = 4;
  check(cg_device_upload(device, tensors[0].data, values, sizeof(values), NULL));
  check(cg_program_launch(program, tensors, 2, NULL));
  check(cg_program_wait(program, NULL));
  check(cg_device_read_back(device, values, tensors[1].data, sizeof(values), NULL));
  printf("%g\n", values[99]);

  for (int i = 0; i < 2; ++i)
    check(cg_device_free(device, tensors[i].data));
  cg_program_release(program);
  cg_device_release(device);
  cg_plan_release(plan);
  return 0;
}
