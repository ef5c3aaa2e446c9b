// Libraries that are installed beside the runtime, and loaded when first needed.

#ifndef CG_LIB_RUNTIME_CORE_PLUGINS_H
#define CG_LIB_RUNTIME_CORE_PLUGINS_H

namespace cg::runtime {

/// Throws with `need`, a sentence on what to install, if the library does not load.
void *findInPlugin(const char *library, const char *symbol, const char *need);

#define CG_PLUGIN_FUNCTION(library, scope, name, need)                                             \
  reinterpret_cast<decltype(&scope::name)>(findInPlugin(library, #name, need))

} // namespace cg::runtime

#endif
