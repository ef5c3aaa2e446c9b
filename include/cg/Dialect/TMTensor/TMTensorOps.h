// torch-mlir's tm_tensor dialect, as far as cg imports it.

#ifndef CG_DIALECT_TMTENSOR_TMTENSOROPS_H
#define CG_DIALECT_TMTENSOR_TMTENSOROPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "cg/Dialect/TMTensor/TMTensorDialect.h.inc"

#define GET_OP_CLASSES
#include "cg/Dialect/TMTensor/TMTensorOps.h.inc"

#endif
