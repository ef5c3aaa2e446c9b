#include "cg/Runtime/PlanFile.h"
#include "cg/Target/Plan.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CRC.h"

using namespace llvm;

namespace cg {

void writeConstants(const CompiledPlan &plan, plan::Space space,
                    function_ref<void(StringRef)> write) {
  const std::string zeros(plan::fileAlignment, '\0');
  for (const PlacedConstant &constant : plan.constants) {
    if (constant.space != space)
      continue;
    StringRef bytes(constant.data.getBytes().data(), constant.data.getBytes().size());
    // A splat is stored as one element.
    for (uint64_t done = 0; done < constant.size; done += bytes.size())
      write(bytes);
    write(StringRef(zeros).take_front(alignTo(constant.size, plan::fileAlignment) - constant.size));
  }
}

void writePlanFile(const CompiledPlan &plan, raw_ostream &os) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(plan::Plan::Pack(builder, &plan.table));
  std::string table(reinterpret_cast<const char *>(builder.GetBufferPointer()), builder.GetSize());
  table.resize(alignTo(sizeof(plan::FileHeader) + table.size(), plan::fileAlignment) -
               sizeof(plan::FileHeader));
  auto writeBody = [&](function_ref<void(StringRef)> write) {
    write(table);
    writeConstants(plan, plan::Space::Device, write);
    writeConstants(plan, plan::Space::Host, write);
  };

  plan::FileHeader header{plan::fileMagic, plan::fileFormat, 0, table.size(), sizeof(header)};
  writeBody([&](StringRef piece) {
    header.checksum = crc32(header.checksum, arrayRefFromStringRef(piece));
    header.fileSize += piece.size();
  });
  os.write(reinterpret_cast<const char *>(&header), sizeof(header));
  writeBody([&](StringRef piece) { os << piece; });
}

} // namespace cg
