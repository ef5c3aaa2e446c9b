// An entry is a file, named by a hash of its key: a checksum, the size of the key, the key and the
// value. It appears by a rename, so other processes see all of it or nothing.

#include "Cache.h"
#include "Error.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <unistd.h>
#include <vector>
#include <zlib.h>

namespace fs = std::filesystem;

namespace cg::runtime::cache {
namespace {

/// Only files with this in their names are ever deleted.
constexpr std::string_view extension = ".cg-entry";

struct Header {
  uint64_t checksum, keySize;
};

struct Settings {
  fs::path folder;
  uintmax_t limit;
};

std::string_view getVariable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

/// Nothing if the cache is off.
std::optional<Settings> readSettings() {
  uint32_t megabytes = 1024;
  std::string_view text = getVariable("CG_CACHE_MB");
  auto [end, error] = std::from_chars(text.begin(), text.end(), megabytes);
  if (!text.empty() && (error != std::errc() || end != text.end()))
    throw Error(CG_INVALID_ARGUMENT, "CG_CACHE_MB is '", text,
                "'; give a whole number of megabytes, or 0 for no cache");
  for (auto [name, below] :
       {std::pair("CG_CACHE_DIR", ""), {"XDG_CACHE_HOME", "cg"}, {"HOME", ".cache/cg"}})
    if (megabytes > 0 && !getVariable(name).empty())
      return Settings{fs::path(getVariable(name)) / below, uintmax_t(megabytes) << 20};
  return std::nullopt;
}

fs::path getPath(const Settings &settings, std::string_view key) {
  return settings.folder / (std::to_string(std::hash<std::string_view>()(key)) += extension);
}

uint64_t getChecksum(std::string_view value) {
  return crc32_z(0, reinterpret_cast<const Bytef *>(value.data()), value.size());
}

/// Deletes the entries that were used longest ago, until the rest take at most `size` bytes.
void trim(const fs::path &folder, uintmax_t size) {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    if (file->path().filename().native().find(extension) == std::string::npos)
      continue;
    uintmax_t bytes = file->file_size(error);
    // Another process may have deleted it by now.
    if (!error)
      entries.emplace_back(file->last_write_time(error), bytes, file->path());
  }
  std::ranges::sort(entries, std::greater());
  uintmax_t total = 0;
  for (const auto &[time, bytes, path] : entries) {
    total += bytes;
    if (total > size)
      fs::remove(path, error);
  }
}

/// Lists the folder only now and then: each time it frees a quarter of the limit, for this process
/// to fill.
void makeRoom(const Settings &settings, uintmax_t bytes) {
  static std::mutex mutex;
  static Settings trimmed{};
  static uintmax_t room = 0;
  std::scoped_lock lock(mutex);
  if (bytes > room || trimmed.folder != settings.folder || trimmed.limit != settings.limit) {
    room = std::max(settings.limit / 4, bytes);
    trim(settings.folder, settings.limit - room);
    trimmed = settings;
  }
  room -= bytes;
}

} // namespace

std::optional<std::string> load(std::string_view key) {
  std::optional<Settings> settings = readSettings();
  if (!settings)
    return std::nullopt;
  fs::path path = getPath(*settings, key);
  std::ostringstream buffer;
  buffer << std::ifstream(path, std::ios::binary).rdbuf();
  std::string_view entry = buffer.view();
  Header header{};
  if (entry.size() < sizeof(header) + key.size())
    return std::nullopt;
  std::memcpy(&header, entry.data(), sizeof(header));
  std::string_view value = entry.substr(sizeof(header) + key.size());
  if (header.keySize != key.size() || entry.substr(sizeof(header), key.size()) != key ||
      header.checksum != getChecksum(value))
    return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::string(value);
}

void store(std::string_view key, std::string_view value) {
  std::optional<Settings> settings = readSettings();
  Header header{getChecksum(value), key.size()};
  size_t bytes = sizeof(header) + key.size() + value.size();
  if (!settings || bytes > settings->limit)
    return;
  std::error_code error;
  fs::create_directories(settings->folder, error);
  makeRoom(*settings, bytes);
  fs::path path = getPath(*settings, key);
  // This makes the file readable by its owner alone.
  std::string draft = path.native() + ".XXXXXX";
  int descriptor = mkstemp(draft.data());
  if (descriptor < 0)
    return;
  close(descriptor);
  std::ofstream file(draft, std::ios::binary);
  file.write(reinterpret_cast<const char *>(&header), sizeof(header)) << key << value;
  file.close();
  if (file)
    fs::rename(draft, path, error);
  fs::remove(draft, error);
}

} // namespace cg::runtime::cache
