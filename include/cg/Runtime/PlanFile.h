// The file around a plan's FlatBuffer: a header, the FlatBuffer, each entry's constants for the
// device and for the host, the weights, and the state's first values. Data stays outside the
// FlatBuffer, which cannot exceed 2 GiB.

#ifndef CG_RUNTIME_PLANFILE_H
#define CG_RUNTIME_PLANFILE_H

#include "cg/Runtime/Plan_generated.h"

#include <array>
#include <cstring>
#include <span>

namespace cg::plan {

inline constexpr std::array<char, 8> fileMagic{'\x89', 'C', 'G', 'P', 'L', 'A', 'N', '\n'};
/// Format 2 added symbols, and format 3 entries and tensor maps. A reader takes all up to its own.
inline constexpr uint32_t fileFormat = 3;
/// The table is padded so that the constants start at a multiple of this, as do their sizes.
inline constexpr uint64_t fileAlignment = 256;

struct FileHeader {
  std::array<char, 8> magic;
  uint32_t format;
  /// The CRC-32 of all that follows the header.
  uint32_t checksum;
  uint64_t tableSize;
  uint64_t fileSize;
};

using Bytes = std::span<const std::byte>;

/// The parts of a file, which they point into.
struct FileContents {
  struct Entry {
    const Plan *table;
    Bytes deviceConstants, hostConstants;
  };

  /// Gives what is wrong with `file`, or nothing. `computeChecksum` skips the header.
  std::string parse(Bytes file, uint32_t (*computeChecksum)(Bytes)) {
    FileHeader header{};
    if (file.size() < sizeof(header))
      return "too short to be a plan";
    std::memcpy(&header, file.data(), sizeof(header));
    if (header.magic != fileMagic)
      return "not a cg plan";
    if (header.format < 1 || header.format > fileFormat)
      return "the plan has format " + std::to_string(header.format) +
             " and this release reads formats up to " + std::to_string(fileFormat) +
             "; upgrade cg, or compile the model again";
    if (header.fileSize != file.size())
      return std::string("the plan is ") +
             (header.fileSize > file.size() ? "truncated" : "corrupt") + ": it has " +
             std::to_string(file.size()) + " bytes and should have " +
             std::to_string(header.fileSize);
    if (computeChecksum(file) != header.checksum)
      return "the plan is corrupt: its checksum is wrong";

    Bytes rest = file.subspan(sizeof(header));
    const auto *start = reinterpret_cast<const uint8_t *>(rest.data());
    bool fits = header.tableSize <= rest.size() && header.tableSize < FLATBUFFERS_MAX_BUFFER_SIZE &&
                (sizeof(header) + header.tableSize) % fileAlignment == 0;
    // Tables that are shared would each be unpacked, so there must be room for them all.
    flatbuffers::Verifier verifier(
        start, fits ? header.tableSize : 0, /*_max_depth=*/64,
        /*_max_tables=*/std::min<uint64_t>(header.tableSize / 4, 1 << 26));
    if (!fits || !VerifyPlanBuffer(verifier))
      return "the plan is corrupt: its table is malformed";
    return divide(*GetPlan(start), rest.subspan(header.tableSize))
               ? ""
               : "the plan is corrupt: its constants have the wrong size";
  }

  std::vector<Entry> entries;
  Bytes weights, state;

private:
  bool divide(const Plan &root, Bytes data) {
    bool fits = true;
    auto take = [&](uint64_t size) {
      fits &= size <= data.size() && size % fileAlignment == 0;
      Bytes part = data.first(fits ? size : 0);
      data = data.subspan(part.size());
      return part;
    };
    auto add = [&](const Plan &table) {
      entries.push_back(
          {&table, take(table.device_constants_size()), take(table.host_constants_size())});
      fits &= table.weights_size() == root.weights_size() &&
              table.state_size() == root.state_size() &&
              (!table.has_state() || (!root.other_entries() && root.state_size() == 0));
    };
    add(root);
    if (root.other_entries())
      for (const Plan *table : *root.other_entries())
        add(*table);
    weights = take(root.weights_size());
    state = take(root.state_size());
    return fits && data.empty();
  }
};

} // namespace cg::plan

#endif
