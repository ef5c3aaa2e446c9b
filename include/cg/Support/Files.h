// Writing output files.

#ifndef CG_SUPPORT_FILES_H
#define CG_SUPPORT_FILES_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

namespace cg {

/// A regular file changes only if all is written. "-" is standard output. A link is followed, and a
/// pipe or a device is written to. Unlike in `llvm::writeToOutput`, a full disk is an error.
llvm::Error writeFile(llvm::StringRef path,
                      llvm::function_ref<llvm::Error(llvm::raw_ostream &)> write);

} // namespace cg

#endif
