#include "Functions.h"
#include "Hopper.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>
#include <dlfcn.h>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

// Clang's conversions of half types, which libgcc has only in part. Only their addresses are used.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wreserved-identifier"
// NOLINTBEGIN(readability-identifier-naming)
extern "C" void __extendhfsf2(), __truncsfhf2(), __truncdfhf2(), __truncsfbf2(), __truncdfbf2();
// NOLINTEND(readability-identifier-naming)
#pragma clang diagnostic pop

namespace cg::runtime {
namespace {

template <typename Function>
void *toAddress(Function function) {
  return reinterpret_cast<void *>(+function);
}

/// A final `f` names the f32 version.
template <double (*function)(double)>
void *inPrecision(llvm::StringRef name) {
  return name.ends_with("f") ? toAddress([](float x) { return static_cast<float>(function(x)); })
                             : toAddress(function);
}

double invertNormal(double p) { return p < 0 || p > 1 ? NAN : Eigen::numext::ndtri(p); }
double getBesselI0(double x) { return Eigen::numext::bessel_i0(x); }
double getBesselI1(double x) { return Eigen::numext::bessel_i1(x); }

double invertErf(double y) {
  double x = -invertNormal((1 - std::abs(y)) / 2) / std::numbers::sqrt2;
  // The subtraction lost the digits of a small `y`, and a step of Newton's method restores them.
  if (x < 0.5)
    x -= (std::erf(x) - std::abs(y)) * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
  return std::copysign(x, y);
}

double scaleErfc(double x) {
  long double wide = x, inverse = 1 / (2 * wide * wide);
  // Beyond this the two factors leave even that type's range, and the asymptotic series is exact.
  if (x > 100)
    return static_cast<double>(
        std::numbers::inv_sqrtpi / wide *
        (1 - inverse * (1 - 3 * inverse * (1 - 5 * inverse * (1 - 7 * inverse)))));
  return static_cast<double>(std::exp(wide * wide) * std::erfc(wide));
}

/// The functions that the C library lacks, or has under other names than libdevice.
void *findOwnSymbol(llvm::StringRef name) {
  return llvm::StringSwitch<void *>(name)
      .Case("__extendhfsf2", toAddress(__extendhfsf2))
      .Case("__truncsfhf2", toAddress(__truncsfhf2))
      .Case("__truncdfhf2", toAddress(__truncdfhf2))
      .Case("__truncsfbf2", toAddress(__truncsfbf2))
      .Case("__truncdfbf2", toAddress(__truncdfbf2))
      .Case("vprintf", toAddress(printPacked))
      .Case("rsqrtf", toAddress([](float x) { return 1 / std::sqrt(x); }))
      .Case("rsqrt", toAddress([](double x) { return 1 / std::sqrt(x); }))
      .Case("powif", toAddress([](float x, int n) { return static_cast<float>(std::pow(x, n)); }))
      .Case("powi", toAddress([](double x, int n) { return std::pow(x, n); }))
      .Case("isnand", toAddress([](double x) -> int { return std::isnan(x); }))
      .Case("isinfd", toAddress([](double x) -> int { return std::isinf(x); }))
      .Case("isfinited", toAddress([](double x) -> int { return std::isfinite(x); }))
      .Cases({"erfinv", "erfinvf"}, inPrecision<invertErf>(name))
      .Cases({"erfcx", "erfcxf"}, inPrecision<scaleErfc>(name))
      .Cases({"normcdfinv", "normcdfinvf"}, inPrecision<invertNormal>(name))
      .Cases({"cyl_bessel_i0", "cyl_bessel_i0f"}, inPrecision<getBesselI0>(name))
      .Cases({"cyl_bessel_i1", "cyl_bessel_i1f"}, inPrecision<getBesselI1>(name))
      .Default(nullptr);
}

} // namespace

void *findHostFunction(const std::string &name) {
  static void *const math = dlopen("libm.so.6", RTLD_NOW);
  if (host::Instruction instruction = findHopperInstruction(name))
    return toAddress(instruction);
  void *own = findOwnSymbol(name);
  return own ? own : dlsym(math, name.c_str());
}

} // namespace cg::runtime
