#include "Hopper.h"
#include "IndexEmitter.h"
#include "cg/Builders/Assembly.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace cg {

Value Hopper::getWord(int64_t value) { return createInteger(b, b.getI32Type(), value); }

void Hopper::emit(StringRef name, const Twine &text, StringRef constraints, ValueRange operands) {
  createAssembly(b, "/* cg_" + name + " */ " + text, constraints, operands);
}

void Hopper::emitOnSums(const Twine &name, const Twine &text, MutableArrayRef<Value> sums,
                        StringRef constraints, ValueRange operands) {
  std::string outputs, inputs;
  for (size_t number : llvm::seq(sums.size())) {
    outputs += "=f,";
    inputs += std::to_string(number) + ",";
  }
  SmallVector<Value> all(sums);
  llvm::append_range(all, operands);
  auto type = LLVM::LLVMStructType::getLiteral(b.getContext(),
                                               SmallVector<Type>(sums.size(), b.getF32Type()));
  Value results = LLVM::InlineAsmOp::create(b, type, all, ("/* cg_" + name + " */ " + text).str(),
                                            (outputs + inputs + constraints + "~{memory}").str(),
                                            /*has_side_effects=*/true, /*is_align_stack=*/false,
                                            LLVM::TailCallKind::None, nullptr, nullptr)
                      .getRes();
  for (auto [number, sum] : llvm::enumerate(sums))
    sum = LLVM::ExtractValueOp::create(b, results, static_cast<int64_t>(number));
}

void Hopper::initializeBarrier(Value barrier, int64_t arrivals) {
  emit("barrier_init", "mbarrier.init.shared::cta.b64 [$0], $1;", "r,r,",
       {barrier, getWord(arrivals)});
}

void Hopper::publishBarriers() { emit("no_effect", "fence.mbarrier_init.release.cluster;"); }

void Hopper::arrive(Value barrier, Value condition, Value rank) {
  Value word = arith::ExtUIOp::create(b, b.getI32Type(), condition);
  if (!rank)
    return emit("barrier_arrive",
                "{ .reg .pred p; setp.ne.u32 p, $1, 0; "
                "@p mbarrier.arrive.shared::cta.b64 _, [$0]; }",
                "r,r,", {barrier, word});
  emit("barrier_arrive_in_cluster",
       "{ .reg .pred p; .reg .u32 remote; setp.ne.u32 p, $1, 0; "
       "@p mapa.shared::cluster.u32 remote, $0, $2; "
       "@p mbarrier.arrive.shared::cluster.b64 _, [remote]; }",
       "r,r,r,", {barrier, word, rank});
}

void Hopper::arriveAndExpect(Value barrier, int64_t bytes) {
  emit("barrier_expect", "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,",
       {barrier, getWord(bytes)});
}

void Hopper::wait(Value barrier, Value parity) {
  emit("barrier_wait",
       "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; "
       "@!p bra again; }",
       "r,r,", {barrier, parity});
}

void Hopper::synchronizeCluster() {
  emit("no_effect", "barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
}

Value Hopper::getTensorMap(size_t number) {
  FailureOr<LLVM::LLVMFuncOp> lookup = LLVM::lookupOrCreateFn(
      b, b.getBlock()->getParent()->getParentOfType<gpu::GPUModuleOp>(), tensorMapFunction,
      b.getI32Type(), LLVM::LLVMPointerType::get(b.getContext()));
  Value map = LLVM::CallOp::create(b, *lookup, getWord(static_cast<int64_t>(number))).getResult();
  emit("no_effect", "prefetch.tensormap [$0];", "l,", map);
  return map;
}

void Hopper::loadTile(Value target, Value map, ValueRange coordinates, Value barrier,
                      int64_t blocks) {
  bool isShared = blocks > 1;
  Value mask = createInteger(b, b.getI16Type(), isShared ? (1 << blocks) - 1 : 0);
  emit("load_tile",
       Twine("cp.async.bulk.tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::bytes") +
           (isShared ? ".multicast::cluster" : "") + " [$0], [$1, {$2, $3, $4}], [$5]" +
           (isShared ? ", $6;" : ";"),
       "r,l,r,r,r,r,h,",
       {target, map, coordinates[0], coordinates[1], coordinates[2], barrier, mask});
}

/// PTX's matrix descriptor, whose fields count 16 bytes.
Value Hopper::describe(Operand operand) {
  constexpr int64_t ofEightRows = 1024 / 16, ofTile = 8192 / 16, swizzleOf128Bytes = 1;
  Type i64 = b.getI64Type();
  Value start = arith::ShRUIOp::create(
      b, arith::AndIOp::create(b, operand.address, getWord(0x3FFFF)), getWord(4));
  Value low = arith::AddIOp::create(
      b, start, getWord(operand.offset / 16 + ((operand.isTransposed ? ofTile : 1) << 16)));
  return arith::OrIOp::create(b, arith::ExtUIOp::create(b, i64, low),
                              createInteger(b, i64, ofEightRows << 32 | swizzleOf128Bytes << 62));
}

void Hopper::multiply(Type element, Operand lhs, Operand rhs, MutableArrayRef<Value> sums) {
  StringRef type = element.isF16() ? "f16" : "bf16";
  auto registers = llvm::map_to_vector(llvm::seq(sums.size()),
                                       [](size_t number) { return "$" + std::to_string(number); });
  // The inputs that are tied to the results have numbers too.
  size_t first = 2 * sums.size();
  emitOnSums(
      "multiply_" + type,
      llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}, ${3}, ${4}, 1, "
                    "1, 1, ${5}, ${6};",
                    2 * sums.size(), type, "{" + llvm::join(registers, ", ") + "}", first,
                    first + 1, first + 2, first + 3),
      sums, "l,l,n,n,",
      {describe(lhs), describe(rhs), getWord(lhs.isTransposed), getWord(rhs.isTransposed)});
}

void Hopper::beginGroup() { emit("no_effect", "wgmma.fence.sync.aligned;"); }
void Hopper::endGroup() { emit("no_effect", "wgmma.commit_group.sync.aligned;"); }

void Hopper::awaitGroups(int64_t pending) {
  emit("no_effect", "wgmma.wait_group.sync.aligned " + Twine(pending) + ";");
}

void Hopper::pin(MutableArrayRef<Value> sums) { emitOnSums("no_effect", "", sums); }

} // namespace cg
