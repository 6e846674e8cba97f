// Sort keys: signed integers that compare as their values should rank. NaN ranks above everything,
// -0.0 equals 0.0, and subnormals stay distinct whatever the floating-point mode.
// jaxmask/_primitives/keys.py is the same rule in jnp.
#pragma once

#include <limits>

#include "common/operand.h"

namespace jaxmask {

template <typename Key>
inline constexpr Key kMinKey = std::numeric_limits<Key>::min();
template <typename Key>
inline constexpr Key kMaxKey = std::numeric_limits<Key>::max();

struct KeyCodec {
  // `top` is the bit pattern of a float type's greatest number, and 0 for integers.
  KeyCodec(int width, int64_t top, bool is_unsigned, bool largest)
      : magnitude(std::numeric_limits<int64_t>::max() >> (64 - 8 * width)),
        top(top),
        flip((is_unsigned ? ~magnitude : 0) ^ (largest ? -1 : 0)) {}

  JAXMASK_INLINE bool is_float() const { return top != 0; }
  JAXMASK_INLINE int64_t nan_key() const { return (top + 1) ^ flip; }

  // `bits` holds elements' bits, sign-extended to Key: one of them, or a vector.
  template <typename Key, bool kFloat, typename Bits>
  JAXMASK_INLINE Bits Encode(Bits bits) const {
    if constexpr (kFloat) {
      const Bits whole = bits & static_cast<Key>(magnitude),
                 nan = static_cast<Key>(top + 1) + Bits{};
      const Bits size = whole < nan ? whole : nan;
      // As signed integers, the negative numbers come first, and then the negative NaNs.
      bits = bits <= static_cast<Key>(~magnitude | top) ? Bits(-size) : size;
    }
    return bits ^ static_cast<Key>(flip);
  }

  template <typename Key>
  JAXMASK_INLINE Key Encode(Key bits) const {
    return is_float() ? Encode<Key, true>(bits) : Encode<Key, false>(bits);
  }

  JAXMASK_INLINE bool IsNan(int64_t key) const { return is_float() && key == nan_key(); }

  // Several bit patterns share the keys of zero and NaN, so those must be read from the input.
  JAXMASK_INLINE bool IsAmbiguous(int64_t key) const {
    return is_float() && (key == flip || key == nan_key());
  }

  template <typename Key>
  JAXMASK_INLINE Key Decode(Key key) const {
    key ^= static_cast<Key>(flip);
    // No branch, since the sign of a median is anyone's guess.
    const std::make_unsigned_t<Key> negative = key >> (8 * sizeof(Key) - 1) & -Key{is_float()};
    return ((key ^ negative) - negative) | (negative & static_cast<Key>(~magnitude));
  }

  // The quiet NaN, or 0 for integers.
  JAXMASK_INLINE int64_t missing_bits() const { return top | top >> 1; }

  int64_t magnitude;  // all bits but the sign
  int64_t top;
  int64_t flip;
};

// high - low, which may not fit the keys' own type.
JAXMASK_INLINE uint64_t Distance(int64_t low, int64_t high) {
  return static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
}

JAXMASK_INLINE int64_t Advance(int64_t low, uint64_t distance) {
  return static_cast<int64_t>(static_cast<uint64_t>(low) + distance);
}

}  // namespace jaxmask
