// NumPy files for the bindings of a program. NumPy has no bf16, so such tensors are float32 there.

#ifndef CG_EMITTED_NPY_H
#define CG_EMITTED_NPY_H

#include "Program.h"

namespace cg::emitted {

/// Zeroed memory for a binding, from its first element to its last.
std::vector<char> makeStorage(const Binding &binding);

std::vector<int64_t> readNpyShape(const std::string &path);
std::vector<char> readNpy(const std::string &path, const Binding &binding);
void writeNpy(const std::string &path, const Binding &binding, const std::vector<char> &storage);

} // namespace cg::emitted

#endif
