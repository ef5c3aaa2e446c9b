#include "cg/Target/Plan.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CRC.h"
#include "llvm/Support/FileSystem.h"

using namespace llvm;

namespace cg {

using Write = function_ref<void(StringRef)>;

static StringRef toText(plan::Bytes bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

static void writePadding(uint64_t size, Write write) {
  write(std::string(alignTo(size, plan::fileAlignment) - size, '\0'));
}

void writeConstants(const CompiledPlan &plan, plan::Space space, Write write) {
  for (const PlacedConstant &constant : plan.constants) {
    if (constant.space != space)
      continue;
    StringRef bytes(constant.data.getBytes().data(), constant.data.getBytes().size());
    // A splat is stored as one element.
    for (uint64_t done = 0; done < constant.size; done += bytes.size())
      write(bytes);
    writePadding(constant.size, write);
  }
}

static void writeWithHeader(const plan::PlanT &root, function_ref<void(Write)> writeData,
                            raw_ostream &os) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(plan::Plan::Pack(builder, &root));
  std::string table(reinterpret_cast<const char *>(builder.GetBufferPointer()), builder.GetSize());
  table.resize(alignTo(sizeof(plan::FileHeader) + table.size(), plan::fileAlignment) -
               sizeof(plan::FileHeader));
  plan::FileHeader header{plan::fileMagic, plan::fileFormat, 0, table.size(), sizeof(header)};
  auto count = [&](StringRef piece) {
    header.checksum = crc32(header.checksum, arrayRefFromStringRef(piece));
    header.fileSize += piece.size();
  };
  count(table);
  writeData(count);
  os.write(reinterpret_cast<const char *>(&header), sizeof(header)) << table;
  writeData([&](StringRef piece) { os << piece; });
}

void writePlanFile(const CompiledPlan &plan, raw_ostream &os) {
  auto writeData = [&](Write write) {
    writeConstants(plan, plan::Space::Device, write);
    writeConstants(plan, plan::Space::Host, write);
  };
  writeWithHeader(plan.table, writeData, os);
}

void writeLinkedFile(const plan::PlanT &root, ArrayRef<plan::Bytes> data, raw_ostream &os) {
  auto writeData = [&](Write write) {
    for (plan::Bytes piece : data) {
      // For no data at all, zlib would start the checksum again.
      if (!piece.empty())
        write(toText(piece));
      writePadding(piece.size(), write);
    }
  };
  writeWithHeader(root, writeData, os);
}

bool SavedPlan::isPlanFile(StringRef path) {
  if (!sys::fs::is_regular_file(path))
    return false;
  auto file = MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  return file && (*file)->getBuffer().starts_with({plan::fileMagic.data(), plan::fileMagic.size()});
}

Expected<SavedPlan> SavedPlan::read(StringRef path) {
  auto file = MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file)
    return createFileError(path, file.getError());
  SavedPlan saved{std::move(*file), {}};
  std::string fault =
      saved.contents.parse(std::as_bytes(std::span(saved.file->getBuffer())), [](plan::Bytes all) {
        return crc32(arrayRefFromStringRef(toText(all.subspan(sizeof(plan::FileHeader)))));
      });
  if (!fault.empty())
    return createFileError(path, createStringError(fault));
  return saved;
}

Expected<CompiledPlan> SavedPlan::getEntry(StringRef name) const {
  auto names = map_to_vector(contents.entries, [](const plan::FileContents::Entry &entry) {
    return StringRef(flatbuffers::GetCstring(entry.table->name()));
  });
  size_t number = name.empty() && names.size() == 1 ? 0 : find(names, name) - names.begin();
  if (number == names.size())
    return createFileError(file->getBufferIdentifier(),
                           createStringError("give --entry, with one of: " + join(names, ", ")));
  const plan::FileContents::Entry &entry = contents.entries[number];
  CompiledPlan result;
  entry.table->UnPackTo(&result.table);
  uint64_t offset = 0;
  auto add = [&](plan::Space space, plan::Bytes bytes) {
    ArrayRef data(reinterpret_cast<const char *>(bytes.data()), bytes.size());
    result.constants.push_back({space, offset, bytes.size(), ConstantData::borrow({}, data)});
    offset += bytes.size();
  };
  for (plan::Bytes bytes : {entry.deviceConstants, contents.weights, contents.state})
    add(plan::Space::Device, bytes);
  offset = 0;
  add(plan::Space::Host, entry.hostConstants);
  return result;
}

} // namespace cg
