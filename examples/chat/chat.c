/* chat PLAN TEMPERATURE LIMIT STOP TOKEN...: continues a prompt with the plan that export.py wrote.
 * It prints each new token's number as it comes, until STOP or LIMIT tokens. */

#include "cg/Runtime/cg_runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* The bindings of the entries `prefill` and `decode`. */
enum { Tokens, Settings, Key, Next, Bindings };
enum { FirstToken = 5 };

static cg_device *device;

static void check(cg_status status) {
  if (status == CG_OK)
    return;
  fprintf(stderr, "chat: %s\n", cg_last_error());
  exit(1);
}

static void *allocate(size_t size) {
  void *memory = NULL;
  check(cg_device_allocate(device, size, &memory));
  return memory;
}

static void upload(void *target, const void *source, size_t size) {
  check(cg_device_upload(device, target, source, size, /*stream=*/NULL));
}

int main(int argc, char **argv) {
  if (argc < FirstToken + 2) {
    fputs("usage: chat PLAN TEMPERATURE LIMIT STOP TOKEN TOKEN...\n", stderr);
    return 2;
  }
  const float settings[] = {strtof(argv[2], NULL), /*top-p=*/0.9F};
  const int64_t limit = strtoll(argv[3], NULL, 10), stop = strtoll(argv[4], NULL, 10);
  const int64_t length = argc - FirstToken;

  cg_plan *plan = NULL;
  cg_state *conversation = NULL;
  cg_program *prefill = NULL, *decode = NULL;
  check(cg_plan_load(argv[1], &plan));
  if (cg_device_open_cuda(/*ordinal=*/0, /*allocator=*/NULL, &device) != CG_OK)
    check(cg_device_open_host(/*checking=*/0, /*seed=*/0, &device));
  /* A server would give each further request a state from cg_state_create_sibling. */
  check(cg_state_create(plan, device, &conversation));
  check(cg_state_create_program(conversation, "prefill", &prefill));
  check(cg_state_create_program(conversation, "decode", &decode));

  int64_t key[] = {time(NULL), 0}, token = 0;
  void *tensors[Bindings] = {allocate(length * sizeof(token)), allocate(sizeof(settings)),
                             allocate(sizeof(key)), allocate(sizeof(token))};
  upload(tensors[Settings], settings, sizeof(settings));
  for (int64_t i = 0; i < length; ++i) {
    token = strtoll(argv[FirstToken + i], NULL, 10);
    upload((int64_t *)tensors[Tokens] + i, &token, sizeof(token));
  }
  for (int64_t count = 0; count < limit && (count == 0 || token != stop); ++count) {
    ++key[0];
    upload(tensors[Key], key, sizeof(key));
    cg_program *program = count == 0 ? prefill : decode;
    check(cg_program_launch_sized(program, &length, program == prefill, tensors, Bindings, NULL));
    check(cg_program_wait(program, NULL));
    check(cg_device_read_back(device, &token, tensors[Next], sizeof(token), NULL));
    upload(tensors[Tokens], &token, sizeof(token));
    printf("%lld\n", (long long)token);
    fflush(stdout);
  }

  cg_program_release(prefill);
  cg_program_release(decode);
  cg_state_release(conversation);
  for (int i = 0; i < Bindings; ++i)
    check(cg_device_free(device, tensors[i]));
  cg_device_release(device);
  cg_plan_release(plan);
  return 0;
}
