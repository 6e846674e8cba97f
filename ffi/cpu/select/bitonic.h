// Sorts a few vectors of keys in registers, with Batcher's bitonic network.
#pragma once

#include "common/keys.h"
#include "cpu/simd.h"

namespace jaxmask {
namespace bitonic {

// Orders each key against the one whose number differs from its own in the bits of kMask.
template <int kMask, typename V, int kVectors>
JAXMASK_INLINE void Exchange(V (&keys)[kVectors]) {
  constexpr int kLanes = simd::kLanes<simd::Lane<V>>;
  const auto partners = [](V v) __attribute__((always_inline)) {
    return simd::Shuffle(v, v, [](int lane) { return lane ^ kMask % kLanes; });
  };
#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) {
    const int j = i ^ kMask / kLanes;
    if (j < i) continue;
    const V other = partners(keys[j]);
    const V low = simd::Min(keys[i], other), high = simd::Max(keys[i], other);
    if constexpr (kMask < kLanes) {
      keys[i] = simd::Shuffle(
          low, high, [](int lane) { return (lane ^ kMask) > lane ? lane : lane + kLanes; });
    } else {
      keys[i] = low, keys[j] = partners(high);
    }
  }
}

// Merges the sorted halves of each run. The first step mirrors one half, so all runs ascend.
template <int kRun, int kMask = kRun - 1, typename V, int kVectors>
JAXMASK_INLINE void MergeRuns(V (&keys)[kVectors]) {
  Exchange<kMask>(keys);
  if constexpr (kMask > 1) {
    MergeRuns<kRun, std::bit_floor(unsigned{kMask}) / 2>(keys);
  } else if constexpr (kRun < kVectors * simd::kLanes<simd::Lane<V>>) {
    MergeRuns<2 * kRun>(keys);
  }
}

template <int kVectors, typename Key>
void Sort(const Key* from, int64_t count, Key* to) {
  constexpr int kLanes = simd::kLanes<Key>;
  if constexpr (kVectors > 1) {
    if (2 * count <= kVectors * kLanes) return Sort<kVectors / 2>(from, count, to);
  }
  simd::Vec<Key> keys[kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) {
    const auto left = simd::Splat(static_cast<Key>(count - i * kLanes));
    const auto loaded = simd::Load(from + std::min<int64_t>(i * kLanes, count));
    keys[i] = simd::Iota<Key>() < left ? loaded : simd::Splat(kMaxKey<Key>);
  }
  MergeRuns<2>(keys);
#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) {
    if (i * kLanes < count) simd::StoreFirst(to + i * kLanes, keys[i], count - i * kLanes);
  }
}

// More would not stay in the registers.
inline constexpr int kVectors = 8;

}  // namespace bitonic

template <typename Key>
inline constexpr int kKeysInRegisters = bitonic::kVectors * simd::kLanes<Key>;

// Takes up to kMost keys, which is at most kKeysInRegisters. Reads up to a vector past their end.
template <int kMost, typename Key>
void SortInRegisters(const Key* from, int64_t count, Key* to) {
  bitonic::Sort<CeilDiv(kMost, simd::kLanes<Key>)>(from, count, to);
}

}  // namespace jaxmask
