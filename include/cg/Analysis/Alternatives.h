// The close calls of the cost models. A tuner compiles a program each way, and times the plans.

#ifndef CG_ANALYSIS_ALTERNATIVES_H
#define CG_ANALYSIS_ALTERNATIVES_H

#include "mlir/IR/Operation.h"

namespace cg {

/// Each applies to a whole module. `--cg-take-alternatives` describes them.
enum class Alternative : uint8_t {
  LibraryMatmuls,
  LibraryDecoding,
  LibraryGemms,
  MoreGemms,
  MoreTiles,
  WholeReductions,
  NoClusters,
  NoRiders,
  StoreShared,
  WideRows,
  NarrowRows,
  PlainConvolutions,
};
inline constexpr std::array<llvm::StringLiteral, 12> alternativeNames{
    "library-matmuls", "library-decoding", "library-gemms", "more-gemms",
    "more-tiles",      "whole-reductions", "no-clusters",   "no-riders",
    "store-shared",    "wide-rows",        "narrow-rows",   "plain-convolutions"};

/// On a module that is being tuned: the names of the alternatives that it takes.
inline constexpr llvm::StringLiteral alternativesAttrName = "cg.alternatives";
/// A remark that starts so goes on with the name of an alternative that would change the plan.
inline constexpr llvm::StringLiteral alternativeRemark = "alternative: ";
/// On fewer elements than this, the ways to write a kernel differ by less than a launch takes.
inline constexpr int64_t fewestTunedElements = 1 << 21;

/// To be asked only where the answer matters, since a module that is being tuned gets a remark.
bool takes(mlir::Operation *op, Alternative alternative);

} // namespace cg

#endif
