// Assembles an emitted project: the installed support files, and the files made for one plan.

#include "CppText.h"
#include "cg/Support/Files.h"
#include "cg/Target/Plan.h"
#include "llvm/ADT/StringExtras.h"

#include <dlfcn.h>
#include <filesystem>
#include <fstream>
#include <set>

using namespace llvm;
namespace fs = std::filesystem;

namespace cg {

static fs::path getSupportFolder() {
  Dl_info self{};
  dladdr(reinterpret_cast<void *>(&getSupportFolder), &self);
  return fs::path(self.dli_fname).parent_path() / ".." / "share" / "cg";
}

static void writeKernels(const plan::PlanT &table, raw_ostream &os) {
  os << generatedMarker << " The PTX of each kernel.\n\n#include \"Program.h\"\n\n"
     << "const std::vector<const char *> cg::emitted::Program::ptx = {\n";
  for (const auto &kernel : table.kernels) {
    for (StringRef line : split(kernel->ptx, '\n'))
      os << "\n    " << toLiteral((line + "\n").str());
    os << ",\n";
  }
  os << "};\n";
}

static Error writeFiles(const CompiledPlan &plan, const fs::path &folder) {
  std::set<StringRef> parts{"project"};
  walk(plan.table, plan::Space::Device, [&](const plan::NodeT &node) {
    if (const plan::LibraryT *library = node.command.AsLibrary())
      parts.insert(library->routine.AsMatmul() ? "cublas" : "cudnn");
  });
  for (StringRef part : parts) {
    std::error_code failure;
    fs::copy(getSupportFolder() / part.str(), folder, fs::copy_options::recursive, failure);
    if (failure)
      return createFileError((getSupportFolder() / part.str()).string(), failure);
  }
  auto write = [&](const char *name, function_ref<Error(raw_ostream &)> contents) {
    return writeFile((folder / name).string(), contents);
  };
  if (Error error = write("Program.cpp", [&](raw_ostream &os) { return writeCppSource(plan, os); }))
    return error;
  if (Error error = write("Kernels.cpp", [&](raw_ostream &os) {
        writeKernels(plan.table, os);
        return Error::success();
      }))
    return error;
  return write("constants.bin", [&](raw_ostream &os) {
    for (plan::Space space : {plan::Space::Device, plan::Space::Host})
      writeConstants(plan, space, [&](StringRef piece) { os << piece; });
    return Error::success();
  });
}

static bool isEmittedProject(const fs::path &folder) {
  std::string firstLine;
  std::getline(std::ifstream(folder / "Program.cpp"), firstLine);
  return StringRef(firstLine).starts_with(generatedMarker);
}

Error writeCppProject(const CompiledPlan &plan, StringRef folder) {
  std::error_code failure, ignored;
  fs::path target = folder.rtrim('/').str();
  bool exists = fs::exists(target, ignored);
  if (exists && !(fs::is_directory(target, ignored) &&
                  (fs::is_empty(target, ignored) || isEmittedProject(target))))
    return createStringError("'" + folder +
                             "' exists, and is neither an empty folder nor an emitted project");

  // The project is built aside, so that a failure leaves nothing behind.
  std::string staging = target.string() + ".XXXXXX";
  if (!mkdtemp(staging.data()))
    return createFileError(folder, errnoAsErrorCode());
  fs::path project = fs::path(staging) / "project";
  Error error = writeFiles(plan, project);
  if (!error && exists)
    fs::copy(project, target, fs::copy_options::recursive | fs::copy_options::overwrite_existing,
             failure);
  else if (!error)
    fs::rename(project, target, failure);
  fs::remove_all(staging, ignored);
  if (error)
    return error;
  return failure ? createFileError(folder, failure) : Error::success();
}

} // namespace cg
