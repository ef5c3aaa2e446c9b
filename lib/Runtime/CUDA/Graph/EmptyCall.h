// Stands in for a library when an operand has no elements, which libraries refuse.

#ifndef CG_LIB_RUNTIME_CUDA_GRAPH_EMPTYCALL_H
#define CG_LIB_RUNTIME_CUDA_GRAPH_EMPTYCALL_H

#include "Gpu.h"

namespace cg::runtime {

/// What `askLibrary` creates, unless an operand is empty. Then each sum has no terms, so the call
/// gives the outputs zeros.
std::unique_ptr<library::Call> createCall(Gpu &gpu, const library::Problem &problem,
                                          size_t outputCount,
                                          const std::function<library::Call *()> &askLibrary);

} // namespace cg::runtime

#endif
