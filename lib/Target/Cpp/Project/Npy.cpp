#include "Npy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <limits>

namespace cg::emitted {
namespace {

constexpr std::string_view magic{"\x93NUMPY\x01\x00", 8};

size_t getElementSize(const Binding &binding) {
  return std::array{1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, 1}.at(static_cast<size_t>(binding.element));
}

std::string describe(const Binding &binding, bool fortranOrder) {
  constexpr std::array types{"|b1", "|i1", "<i2", "<i4", "<i8",  "<f2",
                             "<f4", "<f4", "<f8", "<c8", "<c16", "|u1"};
  std::string shape;
  for (int64_t size : binding.shape)
    shape += (shape.empty() ? "" : ", ") + std::to_string(size);
  return std::string("{'descr': '") + types.at(static_cast<size_t>(binding.element)) +
         "', 'fortran_order': " + (fortranOrder ? "True" : "False") + ", 'shape': (" + shape +
         (binding.shape.size() == 1 ? "," : "") + "), }";
}

/// The byte offset of every element, in the order of the file.
std::vector<size_t> getOffsets(const Binding &binding, bool fortranOrder) {
  std::vector<size_t> offsets{0};
  for (size_t i = 0, rank = binding.shape.size(); i < rank; ++i) {
    size_t dimension = fortranOrder ? rank - 1 - i : i;
    std::vector<size_t> longer;
    for (size_t offset : offsets)
      for (int64_t step = 0; step < binding.shape[dimension]; ++step)
        longer.push_back(offset + step * binding.strides[dimension] * getElementSize(binding));
    offsets = std::move(longer);
  }
  return offsets;
}

uint16_t roundToBFloat16(uint32_t bits) {
  bool isNaN = (bits & 0x7fffffff) > 0x7f800000;
  return isNaN ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

std::string readHeader(std::ifstream &file, const std::string &path) {
  std::string start(magic.size() + 2, '\0'), header;
  file.read(start.data(), static_cast<std::streamsize>(start.size()));
  if (!file || !start.starts_with(magic))
    throw std::runtime_error(path + " is missing, or is not a .npy file");
  std::getline(file, header);
  return header.erase(header.find_last_not_of(' ') + 1);
}

} // namespace

std::vector<char> makeStorage(const Binding &binding) {
  return std::vector<char>(runtime::getSpan(binding.shape, binding.strides).value_or(0) *
                           getElementSize(binding));
}

std::vector<int64_t> readNpyShape(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  std::istringstream header(readHeader(file, path));
  header.ignore(std::numeric_limits<std::streamsize>::max(), '(');
  std::vector<int64_t> shape;
  for (int64_t size = 0; header >> size; header.ignore())
    shape.push_back(size);
  return shape;
}

std::vector<char> readNpy(const std::string &path, const Binding &binding) {
  std::ifstream file(path, std::ios::binary);
  std::string header = readHeader(file, path);
  bool fortranOrder = header == describe(binding, true);
  if (!fortranOrder && header != describe(binding, false))
    throw std::runtime_error(path + " holds " + header + ", and the program needs " +
                             describe(binding, false));

  std::vector<char> storage = makeStorage(binding);
  for (size_t offset : getOffsets(binding, fortranOrder)) {
    if (binding.element != ElementType::BF16) {
      file.read(&storage[offset], static_cast<std::streamsize>(getElementSize(binding)));
      continue;
    }
    uint32_t bits = 0;
    file.read(reinterpret_cast<char *>(&bits), sizeof(bits));
    uint16_t rounded = roundToBFloat16(bits);
    std::memcpy(&storage[offset], &rounded, sizeof(rounded));
  }
  if (!file)
    throw std::runtime_error(path + " is truncated");
  return storage;
}

void writeNpy(const std::string &path, const Binding &binding, const std::vector<char> &storage) {
  std::string header = describe(binding, false);
  header.append(63 - (magic.size() + 2 + header.size()) % 64, ' ') += '\n';
  std::ofstream file(path, std::ios::binary);
  file << magic << static_cast<char>(header.size()) << static_cast<char>(header.size() >> 8)
       << header;
  for (size_t offset : getOffsets(binding, false)) {
    if (binding.element == ElementType::BF16)
      file << '\0' << '\0';
    file.write(&storage[offset], static_cast<std::streamsize>(getElementSize(binding)));
  }
  if (!file.flush())
    throw std::runtime_error("cannot write " + path);
}

} // namespace cg::emitted
