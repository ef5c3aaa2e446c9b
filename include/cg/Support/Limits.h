// The largest inputs that the compiler takes. They bound its time, memory and depth of recursion.

#ifndef CG_SUPPORT_LIMITS_H
#define CG_SUPPORT_LIMITS_H

#include <cstdint>

namespace cg::limits {

/// In a function, nested ones and those of its callees included.
inline constexpr int64_t ops = 2'000'000;
/// Of scalar ops that each use the one before.
inline constexpr int64_t scalarChain = 2'000;
/// In one graph, and in a whole plan.
inline constexpr int64_t graphNodes = 50'000, planNodes = 1'000'000;
inline constexpr int64_t rank = 64;
/// Of one symbolic size, multiplied out: its numbers, symbols and operators, and the factors of a
/// term.
inline constexpr int64_t sizeNodes = 1'000;
inline constexpr unsigned sizeDegree = 8;
/// Of calls, and of branches and loops.
inline constexpr unsigned nesting = 16;
/// Of slices of slices.
inline constexpr unsigned slices = 256;
/// Of brackets in the text, and of the operators in one affine expression.
inline constexpr unsigned brackets = 256;
/// Of brackets, with every alias written out.
inline constexpr unsigned bracketsThroughAliases = 2048;

} // namespace cg::limits

#endif
