#include "cg/Support/Files.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"

using namespace llvm;

Error cg::writeFile(StringRef path, function_ref<Error(raw_ostream &)> write) {
  SmallString<256> target;
  if (path == "-" || !sys::fs::exists(path))
    return writeToOutput(path, write);
  if (sys::fs::is_regular_file(path))
    return writeToOutput(sys::fs::real_path(path, target) ? path : target.str(), write);
  std::error_code failure;
  raw_fd_ostream os(path, failure);
  if (failure)
    return createFileError(path, failure);
  Error error = write(os);
  os.close();
  failure = os.error();
  os.clear_error();
  return failure ? joinErrors(std::move(error), createFileError(path, failure)) : std::move(error);
}
