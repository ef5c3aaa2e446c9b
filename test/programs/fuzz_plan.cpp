// A libFuzzer target for the plan loader. The checksum is made right, as it would stop every
// change.

#include "Core/PlanFile.h"
#include "Core/StaticPlan.h"
#include "cg/Runtime/PlanFile.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

using cg::plan::FileHeader;

/// The hints have been tried. At other sizes a plan may be refused in any way, but must not crash.
static void resizeToEdges(const cg::runtime::Plan &plan) {
  cg::runtime::StaticPlan sized(plan);
  for (auto edge : {&cg_symbol::min, &cg_symbol::max}) {
    std::vector<int64_t> sizes(plan.symbols.list.size());
    std::ranges::transform(plan.symbols.list, sizes.begin(), edge);
    try {
      sized.resize(sizes);
      std::vector<cg_tensor_type> types(sized.bindings.size());
      std::ranges::transform(sized.bindings, types.begin(), &cg_binding::type);
      plan.inferSizes(types, /*hasOutputs=*/true);
    } catch (const cg::runtime::Error &error) {
      if (error.status != CG_INVALID_PLAN && error.status != CG_INVALID_ARGUMENT)
        std::abort();
    }
  }
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls it.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  std::vector<uint8_t> bytes(data, data + size);
  if (size >= sizeof(FileHeader)) {
    FileHeader header{};
    std::memcpy(&header, data, sizeof(header));
    header.checksum = crc32_z(0, data + sizeof(header), size - sizeof(header));
    std::memcpy(bytes.data(), &header, sizeof(header));
  }
  int file = memfd_create("plan", 0);
  if (write(file, bytes.data(), size) != static_cast<ssize_t>(size))
    std::abort();
  try {
    cg::runtime::PlanFile loaded("/proc/self/fd/" + std::to_string(file));
    const cg::runtime::Plan &plan = loaded.entries.back();
    // What a device first does with a plan must be safe too.
    std::vector<size_t> firstWords = getFirstWords(plan.table);
    walk(plan.table, cg::plan::Space::Device, [&](const cg::plan::NodeT &node) {
      getTitle(plan.table, node.command);
      if (const cg::plan::ConditionalT *conditional = node.command.AsConditional())
        getWatchedWords(firstWords, *conditional);
    });
    resizeToEdges(plan);
  } catch (const cg::runtime::Error &error) {
    if (error.status != CG_INVALID_PLAN)
      std::abort();
  }
  close(file);
  return 0;
}
