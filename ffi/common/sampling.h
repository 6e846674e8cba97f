// Numbers that look random and are the same on every run, so that running times are repeatable.
#pragma once

#include "common/operand.h"

namespace jaxmask {

// The high bits are the best.
JAXMASK_INLINE uint64_t Hash(uint64_t value) {
  value = (value + 1) * 0x9e3779b97f4a7c15;
  return (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
}

// Where the i-th sample of a row is taken: scattered, so that no order or period in the data biases
// the sample.
JAXMASK_INLINE int64_t SamplePosition(int64_t i, int64_t samples, int64_t length) {
  const int64_t stride = length / samples;
  const int64_t spare = length - stride * samples;  // the first strata are one longer
  return i * stride + (i < spare ? i : spare) + ((Hash(i) >> 32) * (stride + (i < spare)) >> 32);
}

}  // namespace jaxmask
