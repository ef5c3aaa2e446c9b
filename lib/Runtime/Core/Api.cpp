// The C API: handles, and exceptions turned into statuses.

#include "Cache.h"
#include "State.h"

using namespace cg::runtime;

// NOLINTBEGIN(readability-identifier-naming): these are the C API's names.
struct cg_plan {
  std::shared_ptr<const PlanFile> file;
  const Plan *plan;
};
struct cg_device {
  std::shared_ptr<Context> context;
};
struct cg_state {
  std::shared_ptr<State> state;
};
struct cg_program {
  std::shared_ptr<State> state;
  std::shared_ptr<Program> program;
};
// NOLINTEND(readability-identifier-naming)

static thread_local std::string lastError;

/// Runs `action`, unless a required pointer is null.
template <typename Action>
static cg_status guard(bool hasPointers, Action action) {
  try {
    if (!hasPointers)
      throw Error(CG_INVALID_ARGUMENT, "a required argument is null");
    action();
    return CG_OK;
  } catch (const Error &error) {
    lastError = error.what();
    return error.status;
  } catch (const std::bad_alloc &) {
    lastError = "out of host memory";
    return CG_OUT_OF_MEMORY;
  } catch (const std::exception &error) {
    lastError = error.what();
    return CG_DEVICE_ERROR;
  }
}

const char *cg_last_error(void) { return lastError.c_str(); }

cg_status cg_check_library(cg_library library, const char **description) {
  static thread_local std::string text;
  return guard(description, [&] {
    text = checkLibrary(library);
    *description = text.c_str();
  });
}

cg_status cg_cache_load(const char *key, const char **value, size_t *size) {
  static thread_local std::optional<std::string> found;
  return guard(key && value && size, [&] {
    found = cache::load(key);
    *value = found ? found->data() : nullptr;
    *size = found ? found->size() : 0;
  });
}

cg_status cg_cache_store(const char *key, const char *value, size_t size) {
  return guard(key && value, [&] { cache::store(key, {value, size}); });
}

cg_status cg_plan_load(const char *path, cg_plan **plan) {
  return guard(path && plan, [&] {
    auto file = std::make_shared<PlanFile>(path);
    *plan = new cg_plan{file, &file->entries.front()};
  });
}

cg_status cg_plan_get_entry(const cg_plan *plan, const char *name, cg_plan **entry) {
  return guard(plan && name && entry, [&] {
    const Plan &found = plan->file->getEntry(name);
    *entry = new cg_plan{plan->file, &found};
  });
}

void cg_plan_release(cg_plan *plan) { delete plan; }

const cg_plan_info *cg_plan_get_info(const cg_plan *plan) { return &plan->plan->info; }

cg_status cg_plan_infer_sizes(const cg_plan *plan, const cg_tensor_type *inputs, size_t inputCount,
                              int64_t *sizes, size_t sizeCount) {
  return guard(plan && (inputs || inputCount == 0) && (sizes || sizeCount == 0), [&] {
    std::vector<int64_t> found = plan->plan->inferSizes({inputs, inputCount}, /*hasOutputs=*/false);
    if (found.size() != sizeCount)
      throw Error(CG_INVALID_ARGUMENT, "the plan has ", found.size(),
                  " symbol(s), and got room for ", sizeCount);
    std::ranges::copy(found, sizes);
  });
}

cg_status cg_plan_get_bindings(const cg_plan *plan, const int64_t *sizes, size_t sizeCount,
                               const cg_binding **bindings) {
  static thread_local std::optional<StaticBindings> found;
  return guard(plan && (sizes || sizeCount == 0) && bindings, [&] {
    *bindings = found.emplace(*plan->plan, Sizes(sizes, sizeCount)).list.data();
  });
}

cg_status cg_device_open_cuda(int ordinal, const cg_allocator *allocator, cg_device **device) {
  return guard(device, [&] {
    *device = new cg_device{std::make_shared<Context>(openCudaDevice(ordinal, allocator))};
  });
}

cg_status cg_device_open_host(int checking, uint64_t seed, cg_device **device) {
  return guard(device, [&] {
    *device = new cg_device{std::make_shared<Context>(openHostDevice(checking != 0, seed))};
  });
}

void cg_device_release(cg_device *device) { delete device; }

const char *cg_device_get_chip(const cg_device *device) {
  return device->context->device->chip.c_str();
}

int cg_device_get_multiprocessors(const cg_device *device) {
  return device->context->device->multiprocessors;
}

void cg_device_limit_idle_memory(cg_device *device, size_t bytes) {
  device->context->arenas.limitIdleMemory(bytes);
}

cg_status cg_device_poll(cg_device *device) {
  return guard(device, [&] { device->context->reportFailedCheck(); });
}

cg_status cg_device_allocate(cg_device *device, size_t size, void **memory) {
  return guard(device && memory, [&] {
    *memory = device->context->device->allocate(std::max<size_t>(size, 1), nullptr);
  });
}

cg_status cg_device_free(cg_device *device, void *memory) {
  return guard(device && memory, [&] { device->context->device->release(memory); });
}

cg_status cg_device_upload(cg_device *device, void *target, const void *source, size_t size,
                           cg_stream stream) {
  return guard(device && target && source,
               [&] { device->context->device->upload(target, source, size, stream); });
}

cg_status cg_device_read_back(cg_device *device, void *target, const void *source, size_t size,
                              cg_stream stream) {
  return guard(device && target && source,
               [&] { device->context->device->readBack(target, source, size, stream); });
}

/// If `load` fails, a fault of earlier work on the GPU is the better explanation.
template <typename Load>
static auto loadOn(const Context &context, Load load) {
  try {
    return load();
  } catch (const std::exception &) {
    context.device->reportEarlierFault();
    throw;
  }
}

static std::shared_ptr<State> createState(const cg_plan &plan, const cg_device &device) {
  return loadOn(*device.context, [&] {
    return std::make_shared<State>(std::make_shared<Model>(plan.file, device.context));
  });
}

static cg_program *createProgram(const std::shared_ptr<State> &state, const Plan &entry) {
  auto program = loadOn(*state->model->context, [&] { return state->model->getProgram(entry); });
  return new cg_program{state, std::move(program)};
}

cg_status cg_state_create(cg_plan *plan, cg_device *device, cg_state **state) {
  return guard(plan && device && state,
               [&] { *state = new cg_state{createState(*plan, *device)}; });
}

cg_status cg_state_create_sibling(cg_state *state, cg_state **sibling) {
  return guard(state && sibling,
               [&] { *sibling = new cg_state{std::make_shared<State>(state->state->model)}; });
}

void cg_state_release(cg_state *state) {
  delete state;
  releaseRetired();
}

cg_status cg_state_create_program(cg_state *state, const char *entry, cg_program **program) {
  return guard(state && entry && program, [&] {
    *program = createProgram(state->state, state->state->model->file->getEntry(entry));
  });
}

cg_status cg_state_reset(cg_state *state, cg_stream stream) {
  return guard(state, [&] { state->state->reset(stream); });
}

cg_status cg_state_read(cg_state *state, const char *name, const cg_tensor *target,
                        cg_stream stream) {
  return guard(state && name && target, [&] { state->state->read(name, *target, stream); });
}

cg_status cg_state_write(cg_state *state, const char *name, const cg_tensor *source,
                         cg_stream stream) {
  return guard(state && name && source, [&] { state->state->write(name, *source, stream); });
}

cg_status cg_program_create(cg_plan *plan, cg_device *device, cg_program **program) {
  return guard(plan && device && program,
               [&] { *program = createProgram(createState(*plan, *device), *plan->plan); });
}

cg_status cg_program_tune(cg_program *program) {
  return guard(program, [&] { program->program->tune(); });
}

cg_status cg_program_enable_assertions(cg_program *program) {
  return guard(program, [&] { program->program->enableAssertions(); });
}

void cg_program_release(cg_program *program) {
  delete program;
  releaseRetired();
}

cg_status cg_program_launch(cg_program *program, const cg_tensor *tensors, size_t count,
                            cg_stream stream) {
  return guard(program, [&] {
    std::span given(tensors, tensors ? count : 0);
    const Plan &plan = program->program->getPlan();
    std::vector<int64_t> sizes;
    if (plan.isSymbolic()) {
      std::vector<cg_tensor_type> types(given.size());
      std::ranges::transform(given, types.begin(), &cg_tensor::type);
      sizes = plan.inferSizes(types, /*hasOutputs=*/true);
      checkTypes(StaticBindings(plan, sizes).list, given);
    } else {
      checkTypes({plan.info.bindings, plan.info.binding_count}, given);
    }
    std::vector<void *> addresses(given.size());
    std::ranges::transform(given, addresses.begin(), &cg_tensor::data);
    program->program->launch(sizes, addresses, program->state->getMemory(), stream);
  });
}

cg_status cg_program_launch_at(cg_program *program, void *const *addresses, size_t count,
                               cg_stream stream) {
  return cg_program_launch_sized(program, nullptr, 0, addresses, count, stream);
}

cg_status cg_program_launch_sized(cg_program *program, const int64_t *sizes, size_t sizeCount,
                                  void *const *addresses, size_t count, cg_stream stream) {
  return guard(program && (sizes || sizeCount == 0), [&] {
    program->program->launch({sizes, sizeCount}, {addresses, addresses ? count : 0},
                             program->state->getMemory(), stream);
  });
}

cg_status cg_program_wait(cg_program *program, cg_stream stream) {
  return guard(program, [&] { program->program->wait(stream); });
}

void cg_program_set_debug(cg_program *program, int debug) { program->program->debugs = debug != 0; }

cg_program_stats cg_program_get_stats(const cg_program *program) {
  const Counters &counters = program->program->getCounters();
  return {counters.launches, counters.instantiations, counters.patches};
}

cg_status cg_program_set_foreign_handler(cg_program *program, const cg_foreign_handler *handler) {
  return guard(program && handler && handler->run,
               [&] { program->program->setForeignHandler(*handler); });
}

cg_status cg_program_allow_recording(cg_program *program, size_t call) {
  return guard(program, [&] { program->program->allowRecording(call); });
}

cg_status cg_program_forget_recordings(cg_program *program) {
  return guard(program, [&] { program->program->forgetRecordings(); });
}

cg_status cg_device_create_recording_stream(cg_device *device, cg_stream *stream) {
  return guard(device && stream,
               [&] { *stream = device->context->device->createRecordingStream(); });
}

cg_status cg_device_record(cg_device *device, cg_stream stream, int (*enqueue)(void *), void *user,
                           cg_recording **recording) {
  return guard(device && stream && enqueue && recording, [&] {
    auto enqueueOrThrow = [&] {
      if (enqueue(user) != 0)
        throw Error(CG_FOREIGN_ERROR, "the work to record could not be queued");
    };
    *recording = device->context->device->recordForeign(stream, enqueueOrThrow).release();
  });
}

cg_status cg_recording_replay(cg_recording *recording, cg_stream stream) {
  return guard(recording, [&] { recording->replay(stream); });
}

void cg_recording_release(cg_recording *recording) { delete recording; }
