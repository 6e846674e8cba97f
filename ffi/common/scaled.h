// A number as a mantissa and a wide exponent. A product of these cannot overflow or underflow on
// the way, however its factors are grouped.
#pragma once

#include <cmath>

#include "common/reductions.h"

namespace jaxmask {

template <typename T>
struct Scaled {
  JAXMASK_INLINE static Scaled Of(T value, int64_t exponent = 0) {
    int own = 0;
    if constexpr (kIsComplex<T>) {
      const auto size = std::fmax(std::fabs(value.re), std::fabs(value.im));
      if (size - size == 0) std::frexp(size, &own);
    } else {
      if (value - value == 0) std::frexp(value, &own);
    }
    return {Shifted(value, -own), exponent + own};
  }

  JAXMASK_INLINE T Value() const { return Shifted(mantissa, Clamp(exponent, -4096, 4096)); }

  // Three of these exponents can still be added in 32 bits.
  JAXMASK_INLINE void Store(T* mantissas, int32_t* exponents, int64_t i) const {
    mantissas[i] = mantissa;
    exponents[i] = static_cast<int32_t>(Clamp(exponent, -(1 << 29), 1 << 29));
  }

  JAXMASK_INLINE static T Shifted(T value, int bits) {
    if constexpr (kIsComplex<T>) {
      return {std::ldexp(value.re, bits), std::ldexp(value.im, bits)};
    } else {
      return std::ldexp(value, bits);
    }
  }

  friend JAXMASK_INLINE Scaled operator*(Scaled a, Scaled b) {
    return Of(a.mantissa * b.mantissa, a.exponent + b.exponent);
  }
  friend JAXMASK_INLINE Scaled operator/(Scaled a, Scaled b) {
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

  JAXMASK_INLINE Wide Widen(Stored value) const { return Wide::Of(format.Widen(value)); }
  JAXMASK_INLINE Stored Narrow(Wide value) const { return format.Narrow(value.Value()); }

  Format format;
};

}  // namespace jaxmask
