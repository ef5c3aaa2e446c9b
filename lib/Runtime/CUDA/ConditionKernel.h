// The kernel that decides a conditional node. The runtime and emitted projects both hold it.

#ifndef CG_CONDITIONKERNEL_H
#define CG_CONDITIONKERNEL_H

namespace cg {

inline constexpr const char *conditionKernelName = "set_condition";
inline constexpr unsigned conditionKernelThreads = 32;

/// Takes a handle, the address of a byte, and the start and the end of some status words. The
/// condition holds if the byte is set and none of the words is.
inline constexpr const char *conditionPtx = R"(.version 9.0
.target sm_80
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry set_condition(.param .u64 handle, .param .u64 byte, .param .u64 begin,
                              .param .u64 end) {
  .reg .pred %past, %failed, %spare;
  .reg .b32 %lane, %word, %value;
  .reg .b64 %address, %limit, %handle;
  mov.u32 %lane, %tid.x;
  ld.param.u64 %address, [begin];
  ld.param.u64 %limit, [end];
  mad.wide.u32 %address, %lane, 4, %address;
  mov.pred %failed, 0;
watch:
  setp.ge.u64 %past, %address, %limit;
  @%past bra decide;
  ld.volatile.u32 %word, [%address];
  setp.ne.or.u32 %failed, %word, 0, %failed;
  add.u64 %address, %address, 128;
  bra watch;
decide:
  vote.sync.any.pred %failed, %failed, 0xffffffff;
  setp.ne.u32 %spare, %lane, 0;
  @%spare ret;
  ld.param.u64 %address, [byte];
  ld.u8 %value, [%address];
  selp.u32 %value, 0, %value, %failed;
  min.u32 %value, %value, 1;
  ld.param.u64 %handle, [handle];
  {
    .param .b64 first;
    .param .b32 second;
    st.param.b64 [first], %handle;
    st.param.b32 [second], %value;
    call cudaGraphSetConditional, (first, second);
  }
  ret;
}
)";

} // namespace cg

#endif
