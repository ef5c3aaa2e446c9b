// A program's foreign handler, and which of its calls may be recorded.

#ifndef CG_LIB_RUNTIME_CORE_FOREIGNCALLS_H
#define CG_LIB_RUNTIME_CORE_FOREIGNCALLS_H

#include "Plan.h"

#include <atomic>
#include <map>

// NOLINTNEXTLINE(readability-identifier-naming): this is the C API's name.
struct cg_recording {
  virtual ~cg_recording() = default;
  virtual void replay(cg_stream stream) = 0;
};

namespace cg::runtime {

/// The handler has declined to record a call. Nothing of the graph at hand has been launched.
struct RecordingDeclined {};

class ForeignCalls {
public:
  explicit ForeignCalls(const plan::PlanT &table) : calls(getForeignCalls(table)) {
    for (const plan::ForeignT *call : calls)
      allowed[call->number] = false;
  }

  bool empty() const { return calls.empty(); }

  void requireHandler() const {
    if (!calls.empty() && !handler.run)
      throw Error(CG_INVALID_ARGUMENT, calls.front()->location, ": the plan calls ",
                  calls.front()->callee, ", and the program has no foreign handler");
  }

  void allowRecording(size_t number) {
    if (!allowed.contains(number) || !handler.record)
      throw Error(CG_INVALID_ARGUMENT, "the program has no foreign call ", number,
                  " that its handler could record");
    allowed.at(number) = true;
  }

  void forbidRecording() {
    for (auto &[number, isAllowed] : allowed)
      isAllowed = false;
  }

  bool mayRecord(const plan::ForeignT &call) const { return allowed.at(call.number); }

  void run(const plan::ForeignT &call, Bases bases, cg_stream stream) const {
    if (handler.run(handler.user, call.number, locate(call, bases).data(), stream) != 0)
      throw Error(CG_FOREIGN_ERROR, "the foreign call ", call.callee, " failed");
  }

  std::unique_ptr<cg_recording> record(const plan::ForeignT &call, Bases bases, cg_stream stream) {
    cg_recording *recording =
        handler.record(handler.user, call.number, locate(call, bases).data(), stream);
    if (recording)
      return std::unique_ptr<cg_recording>(recording);
    allowed.at(call.number) = false;
    throw RecordingDeclined();
  }

  cg_foreign_handler handler{};

private:
  static std::vector<void *> locate(const plan::ForeignT &call, Bases bases) {
    std::vector<void *> addresses;
    addresses.reserve(call.operands.size());
    for (const plan::Buffer &operand : call.operands)
      addresses.push_back(resolve(bases, operand));
    return addresses;
  }

  std::vector<const plan::ForeignT *> calls;
  std::map<size_t, std::atomic<bool>> allowed;
};

} // namespace cg::runtime

#endif
