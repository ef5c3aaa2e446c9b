// The small kernels that graphs need besides a program's own.
//
// They are written in PTX because nothing else could compile them where this file is built: an
// emitted project needs only a C++ compiler, and the runtime links no LLVM. The driver compiles
// them for any GPU from sm_80 on.

#include "Gpu.h"

namespace cg::runtime {

static constexpr const char *transferPtx = R"(.version 9.0
.target sm_80
.address_size 64
.visible .entry transfer(.param .u64 target, .param .u64 source, .param .u32 pattern,
                         .param .u64 bytes, .param .u64 word, .param .u64 rows,
                         .param .u64 target_pitch, .param .u64 source_pitch) {
  .reg .pred %done, %copies, %matches;
  .reg .b32 %block, %thread, %pattern, %shift, %x, %y, %z, %w;
  .reg .b64 %target, %source, %word, %offset, %count, %row, %rows, %step, %to, %from, %left;
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %offset, %thread;
  mad.wide.u32 %offset, %block, 256, %offset;
  ld.param.u64 %word, [word];
  mul.lo.u64 %offset, %offset, %word;
  ld.param.u64 %count, [bytes];
  setp.ge.u64 %done, %offset, %count;
  @%done ret;
  sub.u64 %count, %count, %offset;
  min.u64 %count, %count, %word;
  ld.param.u64 %target, [target];
  ld.param.u64 %source, [source];
  setp.ne.u64 %copies, %source, 0;
  add.u64 %target, %target, %offset;
  add.u64 %source, %source, %offset;
  ld.param.u32 %pattern, [pattern];
  mov.b32 %x, %pattern;
  mov.b32 %y, %pattern;
  mov.b32 %z, %pattern;
  mov.b32 %w, %pattern;
  ld.param.u64 %rows, [rows];
  mov.u32 %block, %ctaid.y;
  cvt.u64.u32 %row, %block;
each_row:
  ld.param.u64 %step, [target_pitch];
  mad.lo.u64 %to, %row, %step, %target;
  ld.param.u64 %step, [source_pitch];
  mad.lo.u64 %from, %row, %step, %source;
  setp.eq.u64 %matches, %count, 16;
  @%matches bra sixteen;
  setp.eq.u64 %matches, %count, 4;
  @%matches bra four;
  mov.b64 %left, %count;
each_byte:
  cvt.u32.u64 %shift, %to;
  and.b32 %shift, %shift, 3;
  shl.b32 %shift, %shift, 3;
  shr.u32 %block, %pattern, %shift;
  @%copies ld.global.u8 %block, [%from];
  st.global.u8 [%to], %block;
  add.u64 %to, %to, 1;
  add.u64 %from, %from, 1;
  sub.u64 %left, %left, 1;
  setp.eq.u64 %done, %left, 0;
  @!%done bra each_byte;
  bra next_row;
four:
  @%copies ld.global.u32 %x, [%from];
  st.global.u32 [%to], %x;
  bra next_row;
sixteen:
  @%copies ld.global.v4.u32 {%x, %y, %z, %w}, [%from];
  st.global.v4.u32 [%to], {%x, %y, %z, %w};
next_row:
  mov.u32 %block, %nctaid.y;
  cvt.u64.u32 %step, %block;
  add.u64 %row, %row, %step;
  setp.ge.u64 %done, %row, %rows;
  @!%done bra each_row;
  ret;
}
)";

static std::string writeClearPtx() {
  std::string parameters, indexing;
  for (size_t dimension = 0; dimension < Gpu::clearRank; ++dimension) {
    std::string size = "size" + std::to_string(dimension),
                stride = "stride" + std::to_string(dimension);
    parameters.append(", .param .u64 ").append(size).append(", .param .u64 ").append(stride);
    indexing.append("  ld.param.u64 %size, [").append(size).append("];\n");
    indexing.append("  ld.param.u64 %stride, [").append(stride).append(R"(];
  rem.u64 %index, %rest, %size;
  div.u64 %rest, %rest, %size;
  mad.lo.u64 %offset, %index, %stride, %offset;
)");
  }
  return R"(.version 9.0
.target sm_80
.address_size 64
.visible .entry clear(.param .u64 target, .param .u64 words)" +
         parameters + R"() {
  .reg .pred %past;
  .reg .b16 %bits;
  .reg .b32 %block, %thread;
  .reg .b64 %word, %limit, %rest, %offset, %size, %stride, %index, %address;
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %word, %thread;
  mad.wide.u32 %word, %block, 256, %word;
  ld.param.u64 %limit, [words];
next:
  setp.ge.u64 %past, %word, %limit;
  @%past ret;
  mov.b16 %bits, 0;
  mov.b64 %rest, %word;
  mov.b64 %offset, 0;
)" + indexing +
         R"(  ld.param.u64 %address, [target];
  mad.lo.u64 %address, %offset, 2, %address;
  st.u16 [%address], %bits;
  mov.u32 %block, %nctaid.x;
  mad.wide.u32 %word, %block, 256, %word;
  bra next;
}
)";
}

static constexpr const char *conditionPtx = R"(.version 9.0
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

/// CUDA prints "cg:0: check: block: ... Assertion `MESSAGE` failed."
static constexpr const char *assertionPtx = R"(.version 9.0
.target sm_80
.address_size 64
.extern .func __assertfail(.param .b64 message, .param .b64 file, .param .b32 line,
                           .param .b64 function, .param .b64 width);
.global .b8 file_text[3] = {99, 103, 0};
.global .b8 function_text[6] = {99, 104, 101, 99, 107, 0};
.visible .entry assert_checks(.param .u64 words, .param .u32 count, .param .u64 messages) {
  .reg .pred %past, %failed;
  .reg .b32 %number, %limit, %word;
  .reg .b64 %first, %address, %text;
  mov.u32 %number, %tid.x;
  ld.param.u32 %limit, [count];
  ld.param.u64 %first, [words];
scan:
  setp.ge.u32 %past, %number, %limit;
  @%past ret;
  mad.wide.u32 %address, %number, 4, %first;
  ld.volatile.u32 %word, [%address];
  setp.ne.u32 %failed, %word, 0;
  @%failed bra fail;
  add.u32 %number, %number, 32;
  bra scan;
fail:
  ld.param.u64 %first, [messages];
  mad.wide.u32 %address, %number, 8, %first;
  ld.u64 %text, [%address];
  {
    .param .b64 message;
    .param .b64 file;
    .param .b32 line;
    .param .b64 function;
    .param .b64 width;
    st.param.b64 [message], %text;
    cvta.global.u64 %text, file_text;
    st.param.b64 [file], %text;
    st.param.b32 [line], 0;
    cvta.global.u64 %text, function_text;
    st.param.b64 [function], %text;
    st.param.b64 [width], 1;
    call __assertfail, (message, file, line, function, width);
  }
  ret;
}
)";

CUfunction Gpu::getAssertionKernel() {
  std::call_once(assertionLoaded,
                 [&] { assertion = loadKernel(assertionPtx, "assert_checks", assertionImage); });
  return assertion;
}

CUfunction Gpu::getTransferKernel() {
  std::call_once(transferLoaded, [&] {
    transfer = loadKernel(assemble(transferPtx, "transfer"), "transfer", transferImage);
  });
  return transfer;
}

CUfunction Gpu::getClearKernel() {
  std::call_once(clearLoaded, [&] {
    clear = loadKernel(assemble(writeClearPtx(), "clear"), "clear", clearImage);
  });
  return clear;
}

CUfunction Gpu::getConditionKernel() {
  // Only loading resolves the function that it calls, so the linker does not assemble it.
  std::call_once(conditionLoaded,
                 [&] { condition = loadKernel(conditionPtx, "set_condition", conditionImage); });
  return condition;
}

} // namespace cg::runtime
