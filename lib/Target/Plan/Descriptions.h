// Types and attributes, in the plan's terms.

#ifndef CG_LIB_TARGET_PLAN_DESCRIPTIONS_H
#define CG_LIB_TARGET_PLAN_DESCRIPTIONS_H

#include "Expressions.h"
#include "cg/Runtime/PlanTable.h"

namespace cg {

std::optional<plan::ElementType> getElementType(mlir::Type type);
std::unique_ptr<plan::TensorTypeT> describeType(mlir::Value buffer, Expressions &expressions);
/// Null unless the two parts of each number lie together.
std::unique_ptr<plan::TensorTypeT> describeComplexType(mlir::Value pairs, Expressions &expressions);
std::unique_ptr<plan::Extent> describeExtent(llvm::ArrayRef<Size> sizes, Expressions &expressions);
plan::Space getSpace(mlir::Value buffer);
plan::RoutineUnion describeLibraryCall(RoutineAttr routine);

} // namespace cg

#endif
