// The kernels that the runtime brings itself.

#include "ConditionKernel.h"
#include "CudaDevice.h"

namespace cg::runtime {

static constexpr const char *fillPtx = R"(.version 9.0
.target sm_80
.address_size 64
.visible .entry fill(.param .u64 target, .param .u32 pattern, .param .u32 size) {
  .reg .pred %inside;
  .reg .b32 %byte, %block, %limit, %shift, %bits;
  .reg .b64 %address, %offset;
  mov.u32 %block, %ctaid.x;
  mov.u32 %byte, %tid.x;
  mad.lo.u32 %byte, %block, 256, %byte;
  ld.param.u32 %limit, [size];
  setp.lt.u32 %inside, %byte, %limit;
  ld.param.u64 %address, [target];
  cvta.to.global.u64 %address, %address;
  cvt.u64.u32 %offset, %byte;
  add.u64 %address, %address, %offset;
  and.b32 %shift, %byte, 3;
  shl.b32 %shift, %shift, 3;
  ld.param.u32 %bits, [pattern];
  shr.u32 %bits, %bits, %shift;
  @%inside st.global.u8 [%address], %bits;
  ret;
}
)";

CUfunction CudaDevice::getFillKernel() {
  std::call_once(fillLoaded,
                 [&] { fill = loadKernel(assemble(fillPtx, "fill"), "fill", fillImage); });
  return fill;
}

CUfunction CudaDevice::getConditionKernel() {
  // Only loading resolves the function that it calls, so the linker does not assemble it.
  std::call_once(conditionLoaded, [&] {
    condition = loadKernel(conditionPtx, conditionKernelName, conditionImage);
  });
  return condition;
}

} // namespace cg::runtime
