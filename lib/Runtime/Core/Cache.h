// The disk cache. docs/runtime.md describes its folder and its limit.

#ifndef CG_LIB_RUNTIME_CORE_CACHE_H
#define CG_LIB_RUNTIME_CORE_CACHE_H

#include <optional>
#include <string>

namespace cg::runtime::cache {

/// A damaged entry counts as missing.
std::optional<std::string> load(std::string_view key);
/// An entry that cannot be written is dropped. Throws only for a bad setting.
void store(std::string_view key, std::string_view value);

} // namespace cg::runtime::cache

#endif
