#ifndef CG_LIB_RUNTIME_CORE_PARALLEL_H
#define CG_LIB_RUNTIME_CORE_PARALLEL_H

#include <algorithm>
#include <atomic>
#include <functional>
#include <span>
#include <thread>
#include <vector>

namespace cg::runtime {

/// Runs all the jobs, and then throws what the first of them in the list threw.
inline void runInParallel(std::span<const std::function<void()>> jobs) {
  constexpr size_t maxThreads = 16;
  std::vector<std::exception_ptr> failures(jobs.size());
  std::atomic<size_t> next = 0;
  auto work = [&] {
    for (size_t number = next++; number < jobs.size(); number = next++) {
      try {
        jobs[number]();
      } catch (const std::exception &) {
        failures[number] = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    while (threads.size() + 1 <
           std::min({jobs.size(), maxThreads, size_t(std::thread::hardware_concurrency())}))
      threads.emplace_back(work);
    work();
  }
  for (const std::exception_ptr &failure : failures)
    if (failure)
      std::rethrow_exception(failure);
}

} // namespace cg::runtime

#endif
