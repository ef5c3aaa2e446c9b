// A libFuzzer target for the plan loader. The checksum is made right, as it would stop every
// change.

#include "Core/Plan.h"
#include "cg/Runtime/PlanFile.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

using cg::plan::FileHeader;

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
    cg::runtime::Plan plan("/proc/self/fd/" + std::to_string(file));
    // What a device first does with a plan must be safe too.
    std::vector<size_t> firstWords = getFirstWords(plan.table);
    walk(plan.table, cg::plan::Space::Device, [&](const cg::plan::NodeT &node) {
      getTitle(plan.table, node.command);
      if (const cg::plan::ConditionalT *conditional = node.command.AsConditional())
        getWatchedWords(firstWords, *conditional);
    });
  } catch (const cg::runtime::Error &error) {
    if (error.status != CG_INVALID_PLAN)
      std::abort();
  }
  close(file);
  return 0;
}
