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

/// Maps a copy of `pages.size()` bytes from `start` on over `pages`. If it fails, `errno` says why.
static bool mapCopy(const File &source, const File &copy, size_t start,
                    std::span<std::byte> pages) {
  if (copy.descriptor < 0)
    return false;
  // A source that has shrunk gives no bytes, and sets no error.
  errno = ENODATA;
  size_t end = start + pages.size();
  for (auto next = static_cast<off_t>(start); std::cmp_less(next, end);)
    if (sendfile(copy.descriptor, source.descriptor, &next, end - next) <= 0)
      return false;
  return mmap(pages.data(), pages.size(), PROT_READ, MAP_PRIVATE | MAP_FIXED, copy.descriptor, 0) !=
         MAP_FAILED;
}

static void requireSystemCall(bool succeeded) {
  if (!succeeded)
    throw Error(CG_INVALID_ARGUMENT, std::generic_category().message(errno));
}

/// A mapping of the file itself would follow later writes to it, so this maps a nameless copy. One
/// on disk needs no memory while it is unused. It is several files, since each has one writer at a
/// time.
static std::shared_ptr<void> mapPrivately(const std::string &path, size_t size) {
  constexpr size_t largestInMemory = 16 << 20, mostPieces = 16;
  File source{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  requireSystemCall(source.descriptor >= 0);
  void *memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  requireSystemCall(memory != MAP_FAILED);
  std::shared_ptr<void> mapping(memory, [size](void *start) { munmap(start, size); });
  std::error_code ignored;
  std::filesystem::path folder = std::filesystem::temp_directory_path(ignored);
  size_t pieceSize = (size / mostPieces / largestInMemory + 1) * largestInMemory;
  std::vector<std::function<void()>> jobs;
  for (size_t start = 0; start < size; start += pieceSize)
    jobs.emplace_back([&, start] {
      std::span pages(static_cast<std::byte *>(memory) + start, std::min(pieceSize, size - start));
      requireSystemCall(
          (size > largestInMemory &&
           mapCopy(source, {open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)}, start,
                   pages)) ||
          mapCopy(source, {memfd_create("cg plan", MFD_CLOEXEC)}, start, pages));
    });
  runInParallel(jobs);
  return mapping;
}

PlanFile::PlanFile(const std::string &path) {
  try {
    std::error_code failure;
    size_t size = std::filesystem::file_size(path, failure);
    if (failure)
      throw Error(CG_INVALID_ARGUMENT, failure.message());
    if (size > 0)
      mapping = mapPrivately(path, size);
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
