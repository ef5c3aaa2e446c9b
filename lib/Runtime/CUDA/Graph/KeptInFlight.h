// Keeps objects for as long as queued work may use them.

#ifndef CG_LIB_RUNTIME_CUDA_GRAPH_KEPTINFLIGHT_H
#define CG_LIB_RUNTIME_CUDA_GRAPH_KEPTINFLIGHT_H

#include "Driver.h"

#include <deque>

namespace cg::runtime {

/// A cuDNN plan may own kernels that it compiled, which a queued launch has yet to run.
class KeptInFlight {
public:
  explicit KeptInFlight(CUcontext context) : context(context) {}

  /// Keeps `object` until the work now on `stream` is done, and lets go of those whose work is.
  void keep(std::shared_ptr<const void> object, CUstream stream) {
    Event done;
    while (!kept.empty() && getDriver().cuEventQuery(kept.front().first.get()) == CUDA_SUCCESS) {
      done = std::move(kept.front().first);
      kept.pop_front();
    }
    if (!done) {
      CUevent event = nullptr;
      CG_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
      done = {event, {context}};
    }
    CG_CUDA(cuEventRecord, done.get(), stream);
    kept.emplace_back(std::move(done), std::move(object));
  }

private:
  using Event = Owned<CUevent, &Driver::cuEventDestroy>;

  CUcontext context;
  std::deque<std::pair<Event, std::shared_ptr<const void>>> kept;
};

} // namespace cg::runtime

#endif
