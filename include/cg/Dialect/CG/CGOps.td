// All ops of the cg dialect, one file for each family.

include "cg/Dialect/CG/CommandOps.td"
include "cg/Dialect/CG/ControlOps.td"
include "cg/Dialect/CG/CooperativeOps.td"
include "cg/Dialect/CG/ForeignOps.td"
include "cg/Dialect/CG/KernelOps.td"
include "cg/Dialect/CG/MemoryOps.td"
include "cg/Dialect/CG/RegionOps.td"
include "cg/Dialect/CG/StreamOps.td"
include "cg/Dialect/CG/TensorOps.td"
include "cg/Dialect/CG/TransferOps.td"
