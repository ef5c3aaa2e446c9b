#include "cg/Driver/Driver.h"
#include "cg/Runtime/PlanFile.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;

namespace cg {

llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> readInput(StringRef path) {
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!file)
    return llvm::createFileError(path, file.getError());
  StringRef text = (*file)->getBuffer();
  if (llvm::hasUTF16ByteOrderMark(ArrayRef(text.data(), text.size())))
    return llvm::createFileError(path,
                                 llvm::createStringError("the file is UTF-16; save it as UTF-8"));
  if (text.starts_with(StringRef(plan::fileMagic.data(), plan::fileMagic.size())))
    return llvm::createFileError(path,
                                 llvm::createStringError("the file is a compiled plan, not IR"));
  if (llvm::Error error = checkNesting(**file))
    return error;
  if (text.consume_front("\xEF\xBB\xBF"))
    return llvm::MemoryBuffer::getMemBufferCopy(text, (*file)->getBufferIdentifier());
  return std::move(*file);
}

LogicalResult report(llvm::Error error, raw_ostream &diagnostics) {
  if (!error)
    return success();
  diagnostics << "error: " << llvm::toString(std::move(error)) << "\n";
  return failure();
}

LogicalResult withModule(StringRef path, raw_ostream &diagnostics,
                         function_ref<LogicalResult(ModuleOp)> action) {
  llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> input = readInput(path);
  if (!input)
    return report(input.takeError(), diagnostics);
  auto sources = std::make_shared<llvm::SourceMgr>();
  sources->AddNewSourceBuffer(std::move(*input), llvm::SMLoc());
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  SourceMgrDiagnosticHandler handler(*sources, &context, diagnostics);
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  if (!module)
    explainSyntax(*sources->getMemoryBuffer(sources->getMainFileID()), diagnostics);
  return module ? action(*module) : failure();
}

} // namespace cg
