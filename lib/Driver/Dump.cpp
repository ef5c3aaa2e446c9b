#include "cg/Passes.h"
#include "cg/Support/Files.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_DUMP
#include "cg/Passes.h.inc"

namespace {

struct Dump : impl::DumpBase<Dump> {
  using Base::Base;

  void runOnOperation() override {
    markAllAnalysesPreserved();
    // If this fails, so does the write, with a message.
    std::ignore = llvm::sys::fs::create_directories(llvm::sys::path::parent_path(path));
    llvm::Error error = writeFile(path, [&](raw_ostream &os) {
      getOperation().print(os, OpPrintingFlags().enableDebugInfo());
      return llvm::Error::success();
    });
    if (error) {
      emitError(UnknownLoc::get(&getContext()), "cannot write ") << toString(std::move(error));
      signalPassFailure();
    }
  }
};

} // namespace
} // namespace cg
