// Source locations as the runtime reports them.

#ifndef CG_SUPPORT_LOCATIONS_H
#define CG_SUPPORT_LOCATIONS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Location.h"

namespace cg {

/// `file:line:column` of the innermost place in `loc`, less the column if that is unknown.
inline std::string describeLocation(mlir::Location loc) {
  auto place = loc->findInstanceOf<mlir::FileLineColRange>();
  if (!place)
    return "<unknown location>";
  std::string line =
      (place.getFilename().getValue() + ":" + llvm::Twine(place.getStartLine())).str();
  return place.getStartColumn() == 0 ? line : line + ":" + std::to_string(place.getStartColumn());
}

} // namespace cg

#endif
