// The aten dialect.

#ifndef CG_DIALECT_ATEN_ATENOPS_H
#define CG_DIALECT_ATEN_ATENOPS_H

#include "cg/Dialect/CG/CGOps.h"

#include "cg/Dialect/Aten/AtenDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "cg/Dialect/Aten/AtenAttrs.h.inc"
#define GET_OP_CLASSES
#include "cg/Dialect/Aten/AtenOps.h.inc"

#endif
