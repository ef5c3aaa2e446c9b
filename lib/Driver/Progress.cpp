#include "cg/Runtime/Progress.h"
#include "cg/Driver/Driver.h"
#include "cg/Driver/cg_compiler.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"

#include <condition_variable>
#include <thread>

using namespace mlir;
using namespace std::chrono_literals;

namespace {

using Clock = cg::Progress::Clock;

/// Nested tasks. A thread keeps their line going, since some report nothing for seconds.
class Tasks {
public:
  explicit Tasks(Clock::time_point start) : progress(start) {
    if (progress.isWatched)
      ticker = std::jthread([this](const std::stop_token &stop) { tick(stop); });
  }

  void begin(std::string activity) {
    std::scoped_lock lock(mutex);
    activities.push_back(std::move(activity));
  }
  void show(std::string activity) {
    std::scoped_lock lock(mutex);
    activities.back() = std::move(activity);
    progress.show(activities.back());
  }
  /// Gives whether that was the last.
  bool end() {
    std::scoped_lock lock(mutex);
    activities.pop_back();
    return activities.empty();
  }

  cg::Progress progress;

private:
  void tick(const std::stop_token &stop) {
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, 250ms, [&] { return stop.stop_requested(); }))
      if (!activities.empty())
        progress.show(activities.back());
  }

  std::mutex mutex;
  std::vector<std::string> activities;
  std::jthread ticker;
};

thread_local std::optional<Tasks> tasks;
/// A first call is several tasks in a row, and its clock runs through them.
thread_local Clock::time_point lastStart, lastEnd;

class PassProgress : public PassInstrumentation {
public:
  PassProgress() {
    cg_begin_task("compiling");
    owner = &*tasks; // NOLINT(bugprone-unchecked-optional-access): it has just begun.
  }
  ~PassProgress() override { cg_end_task(); }

  void runBeforePass(Pass *pass, Operation * /*op*/) override {
    // Skips the adaptors that run nested pass managers, which have no flag to show.
    if (!pass->getArgument().empty())
      owner->show("running " + pass->getArgument().str());
  }

private:
  /// Passes run on other threads too.
  Tasks *owner;
};

} // namespace

void cg::showProgress(PassManager &passes) {
  passes.addInstrumentation(std::make_unique<PassProgress>());
}

void cg_begin_task(const char *activity) {
  Clock::time_point now = Clock::now();
  (tasks ? *tasks : tasks.emplace(now - lastEnd < 200ms ? lastStart : now)).begin(activity);
}

void cg_show_progress(const char *activity) {
  if (tasks)
    tasks->show(activity);
}

void cg_end_task(void) {
  if (!tasks || !tasks->end())
    return;
  lastStart = tasks->progress.start;
  lastEnd = Clock::now();
  tasks.reset();
}
