// The state of a radix selection.
#pragma once

#include <bit>

#include "common/keys.h"

namespace jaxmask {

// An inclusive range of keys, narrowed one radix digit at a time.
struct Interval {
  // More bits mean fewer passes, and a histogram that is slower to clear and scan.
  static constexpr int kDigitBits = 11;
  static constexpr int kBuckets = 1 << kDigitBits;

  int64_t low, high;

  // A value's bucket is Distance(low, value) >> Shift().
  int Shift() const { return std::bit_width(Distance(low, high) >> kDigitBits); }

  Interval Bucket(int bucket) const {
    const int shift = Shift();
    const int64_t first = Advance(low, static_cast<uint64_t>(bucket) << shift);
    const uint64_t span = (uint64_t{1} << shift) - 1;
    return {first, Distance(first, high) < span ? high : Advance(first, span)};
  }
};

}  // namespace jaxmask
