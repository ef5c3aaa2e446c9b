// stress PLAN...: eight threads launch shared programs on the host device, and replace them
// meanwhile. Every launch must give the bits of the first at its sizes.

#include "cg/Runtime/cg_runtime.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace {

void require(bool condition, const char *message) {
  if (condition)
    return;
  std::fprintf(stderr, "stress: %s\n", message);
  std::_Exit(1);
}

void check(cg_status status) { require(status == CG_OK, cg_last_error()); }

using Tensors = std::vector<std::vector<char>>;

struct Loaded {
  Loaded(const char *path, cg_device *device) {
    check(cg_plan_load(path, &plan));
    check(cg_program_create(plan, device, &program));
  }
  Loaded(const Loaded &) = delete;
  Loaded &operator=(const Loaded &) = delete;
  ~Loaded() {
    cg_plan_release(plan);
    cg_program_release(program);
  }

  /// Floats are 0.747, and integers zero. Each symbol has the value `size`.
  Tensors call(int64_t size) const {
    const cg_plan_info *info = cg_plan_get_info(plan);
    std::vector<int64_t> sizes(info->symbol_count, size);
    const cg_binding *bindings = nullptr;
    check(cg_plan_get_bindings(plan, sizes.data(), sizes.size(), &bindings));
    Tensors memory;
    std::vector<cg_tensor> tensors;
    for (const cg_binding &binding : std::span(bindings, info->binding_count))
      tensors.push_back(
          {memory.emplace_back(binding.size, binding.type.element >= CG_F16 ? 0x3f : 0).data(),
           binding.type});
    check(cg_program_launch(program, tensors.data(), tensors.size(), nullptr));
    check(cg_program_wait(program, nullptr));
    return memory;
  }

  cg_plan *plan = nullptr;
  cg_program *program = nullptr;
};

} // namespace

int main(int argc, char **argv) {
  std::span<char *> paths(argv + 1, argc - 1);
  std::array<cg_device *, 2> devices{};
  check(cg_device_open_host(/*checking=*/0, 0, &devices[0]));
  check(cg_device_open_host(/*checking=*/1, 1, &devices[1]));
  std::mutex mutex;
  std::vector<std::shared_ptr<Loaded>> programs;
  constexpr std::array<int64_t, 2> sizes{3, 20};
  std::vector<std::array<Tensors, 2>> expected;
  for (const char *path : paths) {
    const Loaded &loaded = *programs.emplace_back(std::make_shared<Loaded>(path, devices[0]));
    expected.push_back({loaded.call(sizes[0]), loaded.call(sizes[1])});
  }

  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (size_t thread = 0; thread < 8; ++thread)
    threads.emplace_back([&, thread] {
      for (size_t round = 0; round < 40; ++round) {
        size_t number = (thread + round) % paths.size();
        std::shared_ptr<Loaded> fresh =
            round % 7 == thread ? std::make_shared<Loaded>(paths[number], devices[round % 2])
                                : nullptr;
        std::unique_lock lock(mutex);
        if (fresh)
          programs[number].swap(fresh);
        std::shared_ptr<Loaded> current = programs[number];
        lock.unlock();
        require(current->call(sizes[thread % 2]) == expected[number][thread % 2], "a launch gave other bits");
        check(cg_device_poll(devices[round % 2]));
      }
    });
  threads.clear();
  std::ranges::for_each(devices, cg_device_release);
  std::puts("all launches agree");
}
