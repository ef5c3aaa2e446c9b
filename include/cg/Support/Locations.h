// Source locations as the runtime reports them.

#ifndef CG_SUPPORT_LOCATIONS_H
#define CG_SUPPORT_LOCATIONS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Location.h"

namespace cg {

/// `file:line:column` of the innermost place in `loc`.
inline std::string describeLocation(mlir::Location loc) {
  auto place = loc->findInstanceOf<mlir::FileLineColRange>();
  if (!place)
    return "<unknown location>";
  return (place.getFilename().getValue() + ":" + llvm::Twine(place.getStartLine()) + ":" +
          llvm::Twine(place.getStartColumn()))
      .str();
}

} // namespace cg

#endif
