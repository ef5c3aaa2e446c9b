// Hopper's asynchronous instructions on the host device: mbarriers, TMA and `wgmma`.

#ifndef CG_LIB_RUNTIME_HOST_HOPPER_H
#define CG_LIB_RUNTIME_HOST_HOPPER_H

#include "cg/Runtime/HostKernel.h"

#include <string_view>

namespace cg::runtime {

/// Null for any other name. lib/Codegen/Emitters/Hopper.cpp gives the names and the operands.
host::Instruction findHopperInstruction(std::string_view name);

} // namespace cg::runtime

#endif
