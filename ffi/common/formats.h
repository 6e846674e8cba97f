// How elements are stored, and what arithmetic on them is done in. A format has the types Stored
// and Wide, and Widen and Narrow between them. Narrow(Widen(bits)) gives the same bits back.
#pragma once

#include <cstring>

#include "common/operand.h"

namespace jaxmask {

struct ElementType {
  enum Kind { kSigned, kUnsigned, kFloat, kComplex };

  Kind kind;
  int width;
  // For floats of one or two bytes.
  int mantissa_bits = 0;
  bool has_infinity = true;
};

template <typename To, typename From>
JAXMASK_INLINE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
#ifdef __CUDACC__
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
#else
  return __builtin_bit_cast(To, from);
#endif
}

template <typename T>
struct Complex {
  T re, im;

  friend JAXMASK_INLINE bool operator==(Complex a, Complex b) {
    return a.re == b.re && a.im == b.im;
  }
  friend JAXMASK_INLINE Complex operator+(Complex a, Complex b) {
    return {a.re + b.re, a.im + b.im};
  }
  friend JAXMASK_INLINE Complex operator-(Complex a, Complex b) {
    return {a.re - b.re, a.im - b.im};
  }
  friend JAXMASK_INLINE Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  // Smith's method, which never squares the divisor.
  friend JAXMASK_INLINE Complex operator/(Complex a, Complex b) {
    if (b.im == 0) return {a.re / b.re, a.im / b.re};
    if ((b.re < 0 ? -b.re : b.re) < (b.im < 0 ? -b.im : b.im)) {
      a = {a.im, -a.re}, b = {b.im, -b.re};
    }
    const T ratio = b.im / b.re, scale = b.re + b.im * ratio;
    return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
  }
};

template <typename T>
inline constexpr bool kIsComplex = false;
template <typename T>
inline constexpr bool kIsComplex<Complex<T>> = true;

template <typename T>
inline constexpr bool kIsInteger = std::is_integral_v<T> || std::is_same_v<T, __int128>;

// A type that C++ has, computed in itself or in a wider one.
template <typename T, typename As = T>
struct Native {
  using Stored = T;
  using Wide = As;

  JAXMASK_INLINE explicit Native(ElementType) {}
  JAXMASK_INLINE As Widen(T value) const { return value; }
  JAXMASK_INLINE T Narrow(As value) const { return static_cast<T>(value); }
};

struct BFloat16 {
  using Stored = uint16_t;
  using Wide = float;

  JAXMASK_INLINE explicit BFloat16(ElementType) {}
  JAXMASK_INLINE float Widen(uint16_t bits) const { return BitCast<float>(uint32_t{bits} << 16); }

  // A NaN is cut, not rounded. One that was widened or computed has a payload in its high half.
  JAXMASK_INLINE uint16_t Narrow(float value) const {
    const uint32_t bits = BitCast<uint32_t>(value);
    const uint32_t half = value != value ? 0 : 0x7fff + (bits >> 16 & 1);
    return static_cast<uint16_t>((bits + half) >> 16);
  }
};

// float16 and the 8-bit floats. Their subnormals are normal in float, so no step here depends on
// the floating-point mode. There are no branches, so loops over these vectorize.
template <typename Bits>
class Minifloat {
 public:
  using Stored = Bits;
  using Wide = float;

  JAXMASK_INLINE explicit Minifloat(ElementType type)
      : shift_(23 - type.mantissa_bits),
        rebias_((128 - (1 << (kSignShift - type.mantissa_bits - 1))) << 23),
        special_(type.has_infinity ? kMagnitude >> type.mantissa_bits << type.mantissa_bits
                                   : kMagnitude) {}

  JAXMASK_INLINE float Widen(Bits bits) const {
    const int32_t size = bits & kMagnitude, moved = size << shift_;
    const float subnormal = BitCast<float>(moved + least_normal()) - BitCast<float>(least_normal());
    int32_t wide = moved < kExponentUnit ? BitCast<int32_t>(subnormal) : moved + rebias_;
    wide = size >= special_ ? moved | kInfinity : wide;
    return BitCast<float>(static_cast<uint32_t>(wide) | uint32_t{bits} >> kSignShift << 31);
  }

  JAXMASK_INLINE Bits Narrow(float value) const {
    const uint32_t bits = BitCast<uint32_t>(value);
    const int32_t size = bits & 0x7fffffff;
    // Adding a float whose last place is worth the least subnormal rounds to a count of those.
    const int32_t magic = least_normal() + (shift_ << 23);
    const int32_t subnormal =
        BitCast<int32_t>(BitCast<float>(size) + BitCast<float>(magic)) - magic;
    const int32_t normal =
        (size - rebias_ + (1 << (shift_ - 1)) - 1 + (size >> shift_ & 1)) >> shift_;
    int32_t narrow = size < least_normal() ? subnormal : normal < special_ ? normal : special_;
    narrow = size > kInfinity ? special_ | (size >> shift_ & kMagnitude) : narrow;
    return static_cast<Bits>(narrow | bits >> 31 << kSignShift);
  }

 private:
  static constexpr int kSignShift = 8 * sizeof(Bits) - 1;
  static constexpr int32_t kMagnitude = (1 << kSignShift) - 1;
  static constexpr int32_t kExponentUnit = 1 << 23, kInfinity = 0x7f800000;

  JAXMASK_INLINE int32_t least_normal() const { return rebias_ + kExponentUnit; }

  int32_t shift_;    // the mantissa bits that float has more
  int32_t rebias_;   // the difference of the exponents' biases, in float's exponent field
  int32_t special_;  // the bits of infinity or, if there is none, of NaN
};

// Calls body(format) for a real floating-point type.
template <typename Body>
void DispatchFloat(ElementType type, Body body) {
  if (type.width == 8) return body(Native<double>(type));
  if (type.width == 4) return body(Native<float>(type));
  if (type.width == 1) return body(Minifloat<uint8_t>(type));
  type.mantissa_bits == 7 ? body(BFloat16(type)) : body(Minifloat<uint16_t>(type));
}

template <typename Body>
void DispatchInexact(ElementType type, Body body) {
  if (type.kind == ElementType::kFloat) return DispatchFloat(type, body);
  type.width == 8 ? body(Native<Complex<float>>(type)) : body(Native<Complex<double>>(type));
}

}  // namespace jaxmask
