// One line on a terminal, for work that turns out to take long.

#ifndef CG_RUNTIME_PROGRESS_H
#define CG_RUNTIME_PROGRESS_H

#include <atomic>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <string>
#include <unistd.h>

namespace cg {

/// Silent for the first second, and for work that a thread other than the main one starts, which
/// nobody waits for. Any thread may report.
class Progress {
public:
  using Clock = std::chrono::steady_clock;

  explicit Progress(Clock::time_point start = Clock::now()) : start(start) {}
  ~Progress() {
    if (hasPrinted)
      std::fputs(clearLine, stderr);
  }

  void show(const std::string &activity) {
    std::scoped_lock lock(mutex);
    Clock::time_point now = Clock::now();
    if (!isWatched || now < due)
      return;
    due = now + std::chrono::milliseconds(100);
    hasPrinted = true;
    std::fprintf(stderr, "%scg: %.60s (%.0f s)", clearLine, activity.c_str(),
                 std::chrono::duration<double>(now - start).count());
  }

  /// As in "compiling kernel 3 of 40". Each call counts one more.
  void count(const std::string &activity, size_t total) {
    show(activity + " " + std::to_string(++counted) + " of " + std::to_string(total));
  }

  const bool isWatched = isatty(STDERR_FILENO) && gettid() == getpid();
  const Clock::time_point start;

private:
  static constexpr const char *clearLine = "\r\x1b[K";

  Clock::time_point due = start + std::chrono::seconds(1);
  std::atomic<size_t> counted = 0;
  bool hasPrinted = false;
  std::mutex mutex;
};

} // namespace cg

#endif
