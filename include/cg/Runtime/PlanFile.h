// The file around a plan's FlatBuffer: a header, the FlatBuffer, then the constants of the device
// and of the host. Constants stay outside the FlatBuffer, which cannot exceed 2 GiB.

#ifndef CG_RUNTIME_PLANFILE_H
#define CG_RUNTIME_PLANFILE_H

#include <array>
#include <cstdint>

namespace cg::plan {

inline constexpr std::array<char, 8> fileMagic{'\x89', 'C', 'G', 'P', 'L', 'A', 'N', '\n'};
/// Format 2 added symbols. A reader takes all formats up to its own.
inline constexpr uint32_t fileFormat = 2;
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

} // namespace cg::plan

#endif
