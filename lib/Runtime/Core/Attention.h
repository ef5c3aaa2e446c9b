// A plan's attention, in the terms that the libraries and the host device share.

#ifndef CG_LIB_RUNTIME_CORE_ATTENTION_H
#define CG_LIB_RUNTIME_CORE_ATTENTION_H

#include "CUDA/Library/Call.h"
#include "Plan.h"

namespace cg::runtime {

inline library::Attention describeAttention(const plan::LibraryT &node) {
  const plan::AttentionT &settings = *node.routine.AsAttention();
  return {settings.scale, settings.causal, static_cast<library::Pass>(settings.pass),
          settings.dropout, node.output_count};
}

} // namespace cg::runtime

#endif
