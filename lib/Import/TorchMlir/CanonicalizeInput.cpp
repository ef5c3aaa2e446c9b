#include "cg/Dialect/CG/CGOps.h"
#include "cg/Passes.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

namespace cg {
#define GEN_PASS_DEF_CANONICALIZEINPUT
#include "cg/Passes.h.inc"

namespace {

struct CanonicalizeInput : impl::CanonicalizeInputBase<CanonicalizeInput> {
  void runOnOperation() override {
    MLIRContext *context = &getContext();
    // The patterns of these two dialects infer new tensor types, which lack the sizes. Folders keep
    // every type.
    auto isSafe = [isStatic = getSymbols(getOperation()).empty()](Dialect *dialect) {
      return isStatic || !isa<tensor::TensorDialect, linalg::LinalgDialect>(dialect);
    };
    RewritePatternSet patterns(context);
    for (Dialect *dialect : context->getLoadedDialects())
      if (isSafe(dialect))
        dialect->getCanonicalizationPatterns(patterns);
    for (RegisteredOperationName op : context->getRegisteredOperations())
      if (isSafe(&op.getDialect()))
        op.getCanonicalizationPatterns(patterns, context);
    // As in the canonicalizer, it is no error if the patterns do not converge.
    (void)applyPatternsGreedily(
        getOperation(), std::move(patterns),
        GreedyRewriteConfig().setUseTopDownTraversal().setRegionSimplificationLevel(
            GreedySimplifyRegionLevel::Normal));
  }
};

} // namespace
} // namespace cg
