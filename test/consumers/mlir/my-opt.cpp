// Another project's tool, with cg's dialects and passes.

#include "cg/Dialect/CG/CGOps.h"
#include "cg/Driver/Driver.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  cg::registerDialects(registry);
  cg::registerPassesAndPipelines();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, cg::CGDialect::getDialectNamespace(), registry));
}
