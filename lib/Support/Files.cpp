#include "cg/Support/Files.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;

/// A stream that is destroyed with its error unread ends the process.
static Error writeAndFlush(raw_fd_ostream &os, StringRef path,
                           function_ref<Error(raw_ostream &)> write) {
  Error error = write(os);
  os.flush();
  std::error_code failure = os.error();
  os.clear_error();
  return failure ? joinErrors(std::move(error), createFileError(path, failure)) : std::move(error);
}

Error cg::writeFile(StringRef path, function_ref<Error(raw_ostream &)> write) {
  if (path == "-" || (sys::fs::exists(path) && !sys::fs::is_regular_file(path))) {
    std::error_code failure;
    raw_fd_ostream os(path, failure);
    return failure ? createFileError(path, failure) : writeAndFlush(os, path, write);
  }
  SmallString<256> target;
  if (sys::fs::real_path(path, target))
    target = path;
  Expected<sys::fs::TempFile> file = sys::fs::TempFile::create(target + ".temp-%%%%%%");
  if (!file)
    return createFileError(path, file.takeError());
  raw_fd_ostream os(file->FD, /*shouldClose=*/false);
  if (Error error = writeAndFlush(os, path, write))
    return joinErrors(std::move(error), file->discard());
  Error error = file->keep(target);
  return error ? createFileError(path, std::move(error)) : Error::success();
}
