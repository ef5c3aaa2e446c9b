#include "cg/Analysis/Alternatives.h"
#include "cg/Passes.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_TAKEALTERNATIVES
#include "cg/Passes.h.inc"

namespace {

struct TakeAlternatives : impl::TakeAlternativesBase<TakeAlternatives> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<StringRef> taken(names.begin(), names.end());
    llvm::erase(taken, "none");
    for (StringRef name : taken) {
      if (llvm::is_contained(alternativeNames, name))
        continue;
      emitError(UnknownLoc::get(&getContext()), "there is no alternative '")
          << name << "'; there are none, " << llvm::join(alternativeNames, ", ");
      return signalPassFailure();
    }
    getOperation()->setAttr(alternativesAttrName, Builder(&getContext()).getStrArrayAttr(taken));
  }
};

} // namespace
} // namespace cg
