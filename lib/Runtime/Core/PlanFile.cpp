#include "PlanFile.h"
#include "Parallel.h"

#include <algorithm>
#include <fcntl.h>
#include <filesystem>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <utility>
#include <zlib.h>

namespace cg::runtime {

/// The checksum of all that follows the header. Weights stay out of the process's memory until they
/// are used.
static uint32_t computeChecksum(plan::Bytes mapping) {
  constexpr size_t pieceSize = 16 << 20;
  std::vector<std::pair<uLong, size_t>> pieces((mapping.size() + pieceSize - 1) / pieceSize);
  std::vector<std::function<void()>> jobs;
  for (size_t start = 0; start < mapping.size(); start += pieceSize)
    jobs.emplace_back([&, start] {
      std::span pages = mapping.subspan(start, std::min(pieceSize, mapping.size() - start));
      std::span piece = pages.subspan(start == 0 ? sizeof(plan::FileHeader) : 0);
      pieces[start / pieceSize] = {
          crc32_z(0, reinterpret_cast<const uint8_t *>(piece.data()), piece.size()), piece.size()};
      madvise(const_cast<std::byte *>(pages.data()), pages.size(), MADV_DONTNEED);
    });
  runInParallel(jobs);
  uLong checksum = 0;
  for (auto [value, size] : pieces)
    checksum = crc32_combine(checksum, value, static_cast<z_off_t>(size));
  return checksum;
}

namespace {

struct File {
  ~File() {
    if (descriptor >= 0)
      close(descriptor);
  }
  int descriptor;
};

} // namespace

/// Null if `copy` cannot take the bytes, and then `errno` says why.
static void *mapCopy(const File &source, const File &copy, size_t size) {
  if (copy.descriptor < 0)
    return nullptr;
  // A source that has shrunk gives no bytes, and sets no error.
  errno = ENODATA;
  for (off_t done = 0; std::cmp_less(done, size);)
    if (sendfile(copy.descriptor, source.descriptor, &done, size - done) <= 0)
      return nullptr;
  void *memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, copy.descriptor, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

/// A mapping of the file itself would follow later writes to it, so this maps a nameless copy. One
/// on disk needs no memory while it is unused.
static void *mapPrivately(const std::string &path, size_t size) {
  constexpr size_t largestInMemory = 16 << 20;
  File source{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  void *memory = nullptr;
  if (source.descriptor >= 0 && size > largestInMemory) {
    std::error_code ignored;
    std::filesystem::path folder = std::filesystem::temp_directory_path(ignored);
    memory = mapCopy(source, {open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)}, size);
  }
  if (source.descriptor >= 0 && !memory)
    memory = mapCopy(source, {memfd_create("cg plan", MFD_CLOEXEC)}, size);
  if (!memory)
    throw Error(CG_INVALID_ARGUMENT, std::generic_category().message(errno));
  return memory;
}

PlanFile::PlanFile(const std::string &path) {
  try {
    std::error_code failure;
    size_t size = std::filesystem::file_size(path, failure);
    if (failure)
      throw Error(CG_INVALID_ARGUMENT, failure.message());
    if (size > 0)
      mapping = {mapPrivately(path, size), [size](void *start) { munmap(start, size); }};
    plan::FileContents contents;
    std::string fault =
        contents.parse({static_cast<const std::byte *>(mapping.get()), size}, computeChecksum);
    if (!fault.empty())
      throw Error(CG_INVALID_PLAN, fault);
    for (const plan::FileContents::Entry &entry : contents.entries)
      entryNames.push_back(entries.emplace_back(entry).info.name);
    weights = contents.weights;
    state = entries.front().table.has_state ? entries.front().deviceConstants : contents.state;
    describeHeld();
  } catch (const Error &error) {
    throw Error(error.status, path, ": ", error.what());
  }
  for (Plan &entry : entries) {
    entry.info.entry_count = entryNames.size();
    entry.info.entry_names = entryNames.data();
    entry.info.held_count = held.size();
    entry.info.held = held.data();
  }
}

void PlanFile::describeHeld() {
  for (const auto &tensor : entries.front().table.held) {
    const plan::TensorTypeT &type = *tensor->type;
    plan::Bytes values = tensor->is_state ? state : weights;
    size_t size = getSpanBytes(type).value_or(SIZE_MAX);
    requireValid(size <= values.size() && tensor->offset <= values.size() - size &&
                     heldNumbers.emplace(tensor->name, held.size()).second,
                 "weight or state");
    held.push_back({tensor->name.c_str(),
                    tensor->dtype.c_str(),
                    {static_cast<cg_element>(type.element), type.shape.size(), type.shape.data(),
                     type.strides.data()},
                    tensor->is_state,
                    size,
                    values.data() + tensor->offset});
  }
}

const Plan &PlanFile::getEntry(std::string_view name) const {
  std::string names;
  for (const Plan &entry : entries) {
    if (entry.table.name == name)
      return entry;
    names += (names.empty() ? "'" : ", '") + entry.table.name + "'";
  }
  throw Error(CG_INVALID_ARGUMENT, "the plan has no entry '", name, "'; it has ", names);
}

const cg_held_tensor &PlanFile::getHeld(std::string_view name) const {
  auto found = heldNumbers.find(name);
  if (found == heldNumbers.end())
    throw Error(CG_INVALID_ARGUMENT, "the plan has no weight or state '", name, "'");
  return held[found->second];
}

} // namespace cg::runtime
