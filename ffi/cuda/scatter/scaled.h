// A number as a mantissa and a wide exponent. A product of these cannot overflow or underflow on
// the way, however its factors are grouped.
#pragma once

#include <cmath>

#include "common/reductions.h"
#include "cuda/platform.h"

namespace jaxmask {

template <typename T>
struct Scaled {
  __device__ static Scaled Of(T value, int64_t exponent = 0) {
    int own = 0;
    if constexpr (kIsComplex<T>) {
      const auto size = std::fmax(std::fabs(value.re), std::fabs(value.im));
      if (size - size == 0) std::frexp(size, &own);
    } else {
      if (value - value == 0) std::frexp(value, &own);
    }
    return {Shifted(value, -own), exponent + own};
  }

  __device__ T Value() const { return Shifted(mantissa, Clamp(exponent, -4096, 4096)); }

  __device__ static T Shifted(T value, int bits) {
    if constexpr (kIsComplex<T>) {
      return {std::ldexp(value.re, bits), std::ldexp(value.im, bits)};
    } else {
      return std::ldexp(value, bits);
    }
  }

  __device__ friend Scaled operator*(Scaled a, Scaled b) {
    return Of(a.mantissa * b.mantissa, a.exponent + b.exponent);
  }
  __device__ friend Scaled operator/(Scaled a, Scaled b) {
    return Of(a.mantissa / b.mantissa, a.exponent - b.exponent);
  }

  T mantissa;
  int64_t exponent;
};

// A format that computes in the scaled form of another's wide type.
template <typename Format>
struct ScaledFormat {
  using Stored = typename Format::Stored;
  using Wide = Scaled<typename Format::Wide>;

  __device__ Wide Widen(Stored value) const { return Wide::Of(format.Widen(value)); }
  __device__ Stored Narrow(Wide value) const { return format.Narrow(value.Value()); }

  Format format;
};

}  // namespace jaxmask
