#include "Verifiers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace cg;

static LogicalResult verifyOwnStreamsAndEvents(CaptureOp capture) {
  for (Operation &op : *capture.getBody()) {
    if (isa<CurrentStreamOp>(op))
      return op.emitOpError("is inside a capture region; use the region's argument");
    for (Value operand : op.getOperands()) {
      if (!isa<StreamType, EventType>(operand.getType()) ||
          operand.getParentBlock() == capture.getBody())
        continue;
      bool isEvent = isa<EventType>(operand.getType());
      InFlightDiagnostic error =
          op.emitError(isEvent ? "capture region waits for an event from outside it"
                               : "capture region uses a stream from outside it");
      error.attachNote(operand.getLoc())
          << (isEvent ? "the event is recorded here; wait for it before the region"
                      : "the stream is defined here; use the region's argument, or fork it");
      return error;
    }
  }
  return success();
}

LogicalResult cg::verifyStreams(CaptureOp capture) {
  if (failed(verifyOwnStreamsAndEvents(capture)))
    return failure();
  if (capture.getBody()->getNumArguments() == 0)
    return success();

  // Each stream and event has a vector clock, which maps every stream to its latest op that is
  // known to happen before. A fork is joined if its last op is in the final clock of the region's
  // stream.
  using Clock = DenseMap<Value, Operation *>;
  DenseMap<Value, Clock> clocks;
  auto merge = [&](Value source, Value target) {
    for (auto [stream, op] : Clock(clocks[source])) {
      Operation *&known = clocks[target][stream];
      if (!known || known->isBeforeInBlock(op))
        known = op;
    }
  };
  for (Operation &op : *capture.getBody())
    TypeSwitch<Operation *>(&op)
        .Case([&](ForkOp fork) {
          merge(fork.getParent(), fork);
          clocks[fork][fork] = fork;
        })
        .Case([&](JoinOp join) { merge(join.getSource(), join.getTarget()); })
        .Case([&](RecordOp record) { merge(record.getStream(), record); })
        .Case([&](WaitOp wait) { merge(wait.getEvent(), wait.getStream()); })
        .Case([&](CommandOpInterface command) {
          if (Value stream = command.getStream())
            clocks[stream][stream] = command;
        });

  Clock atEnd = clocks[capture.getBody()->getArgument(0)];
  for (ForkOp fork : capture.getBody()->getOps<ForkOp>()) {
    Operation *last = clocks[fork][fork];
    if (atEnd.lookup(fork) == last)
      continue;
    InFlightDiagnostic error = capture.emitError("capture region ends with a stream not joined");
    error.attachNote(fork.getLoc()) << "the stream is forked here";
    if (last != fork)
      error.attachNote(last->getLoc()) << "join it after this command";
    return error;
  }
  return success();
}

static LogicalResult eraseIf(bool useless, Operation *op, PatternRewriter &rewriter) {
  if (useless)
    rewriter.eraseOp(op);
  return success(useless);
}

LogicalResult JoinOp::canonicalize(JoinOp op, PatternRewriter &rewriter) {
  return eraseIf(op.getSource() == op.getTarget(), op, rewriter);
}

LogicalResult RecordOp::canonicalize(RecordOp op, PatternRewriter &rewriter) {
  return eraseIf(op->use_empty(), op, rewriter);
}

LogicalResult WaitOp::canonicalize(WaitOp op, PatternRewriter &rewriter) {
  auto record = op.getEvent().getDefiningOp<RecordOp>();
  return eraseIf(record && record.getStream() == op.getStream(), op, rewriter);
}
