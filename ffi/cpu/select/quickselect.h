// Selects several ranks from, or sorts, a buffer of keys that it may overwrite.
#pragma once

#include <span>

#include "cpu/select/bitonic.h"
#include "cpu/select/key_reader.h"

namespace jaxmask {

// The least rank that has the same key as this one.
template <typename Key>
int64_t FirstEqual(const Key* sorted, int64_t rank) {
  if (rank == 0 || sorted[rank - 1] != sorted[rank]) return rank;
  return std::lower_bound(sorted, sorted + rank, sorted[rank]) - sorted;
}

namespace quickselect {

// Keys sampled for a pivot. More give better splits, and cost more for each.
inline constexpr int kPivotSamples = 16;

template <typename Key>
struct Ranked {
  Key key;
  int64_t below;
};

template <typename Key>
Key SampledPivot(const Key* keys, int64_t count, int sample_rank) {
  alignas(64) Key samples[kPivotSamples + simd::kLanes<Key>] = {};
  // Multiples of the golden ratio, which no short period in the data lines up with.
  for (uint32_t i = 0, fraction = count; i < kPivotSamples; ++i) {
    samples[i] = keys[static_cast<__uint128_t>(fraction += 0x9e3779b9) * count >> 32];
  }
  SortInRegisters<kPivotSamples>(samples, kPivotSamples, samples);
  return samples[sample_rank];
}

// Splitting here settles one bit of the keys' range, whatever the data: a binary radix step.
template <typename Key>
Key RadixPivot(const Key* keys, int64_t count) {
  const auto [low, high] = std::minmax_element(keys, keys + count);
  return static_cast<Key>(Advance(*low, Distance(*low, *high) / 2));
}

// The ranks that are still wanted, in ascending order.
template <typename Key>
struct SomeRanks {
  static constexpr int kFinished = kKeysInRegisters<Key>;

  std::span<Target<Key>> targets;

  bool empty() const { return targets.empty(); }

  // Aims a little past nearby ranks, so that they fall on the shorter side.
  int SampleRank(int64_t base, int64_t count) const {
    const float scale = static_cast<float>(kPivotSamples) / count;
    const int first = (targets.front().rank - base) * scale,
              last = (targets.back().rank - base) * scale;
    return std::clamp(kPivotSamples / 2, std::min(first, kPivotSamples - 1) - 2, last + 2);
  }

  SomeRanks SplitOff(int64_t, int64_t end) {
    const auto split = std::ranges::partition_point(targets, [&](auto& t) { return t.rank < end; });
    const SomeRanks front{{targets.begin(), split}};
    targets = {split, targets.end()};
    return front;
  }

  // These ranks all have this key.
  JAXMASK_INLINE void Fill(Range ranks, Key key) {
    Resolve(ranks.end, [&](int64_t) { return Ranked<Key>{key, ranks.begin}; });
  }

  // Up to kFinished `keys` have these ranks, in some order.
  JAXMASK_INLINE void Finish(Range ranks, const Key* keys) {
    alignas(64) Key sorted[kFinished];
    SortInRegisters<kFinished>(keys, ranks.size(), sorted);
    Resolve(ranks.end, [&](int64_t rank) {
      rank -= ranks.begin;
      return Ranked<Key>{sorted[rank], ranks.begin + FirstEqual(sorted, rank)};
    });
  }

  // Answers and drops the ranks below `end`.
  template <typename Answer>
  JAXMASK_INLINE void Resolve(int64_t end, Answer answer) {
    for (; !empty() && targets[0].rank < end; targets = targets.subspan(1)) {
      const Ranked<Key> found = answer(targets[0].rank);
      targets[0].key = found.key;
      targets[0].below = found.below;
    }
  }
};

template <typename Key>
struct AllRanks {
  static constexpr int kFinished = kKeysInRegisters<Key>;

  Key* sorted;

  bool empty() const { return false; }
  int SampleRank(int64_t, int64_t) const { return kPivotSamples / 2; }
  AllRanks SplitOff(int64_t, int64_t) const { return *this; }
  void Fill(Range ranks, Key key) const { std::fill_n(sorted + ranks.begin, ranks.size(), key); }
  void Finish(Range ranks, const Key* keys) const {
    SortInRegisters<kFinished>(keys, ranks.size(), sorted + ranks.begin);
  }
};

// `keys` hold ranks [base, base + count). Smaller keys move to `spare`, and greater ones to the
// front of `keys`. What is still needed always lies below the part being worked on, so stores may
// run a vector past its end.
template <typename Key, typename Wanted>
void Refine(Key* keys, Key* spare, int64_t count, int64_t base, Wanted wanted, int patience) {
  while (count > Wanted::kFinished && !wanted.empty()) {
    const Key pivot = patience-- > 0 ? SampledPivot(keys, count, wanted.SampleRank(base, count))
                                     : RadixPivot(keys, count);
    int64_t less = 0, greater = 0;
    simd::ForEachVector(keys, count, [&, pivots = simd::Splat(pivot)](int64_t, auto v, auto valid) {
      const simd::Bits under = simd::LessBits(v, pivots) & valid;
      const simd::Bits over = simd::LessBits(pivots, v) & valid;
      simd::CompressStore(spare + less, v, under);
      simd::CompressStore(keys + greater, v, over);
      less += std::popcount(under);
      greater += std::popcount(over);
    });
    const Wanted smaller = wanted.SplitOff(base, base + less);
    wanted.Fill({base + less, base + count - greater}, pivot);
    Refine(spare, keys + greater, less, base, smaller, patience);
    base += count - greater;
    count = greater;
  }
  if (count > 0 && !wanted.empty()) wanted.Finish({base, base + count}, keys);
}

// Sampled splits to try before radix ones take over, which bounds the time on any data.
inline int Patience(int64_t count, bool worst_case) {
  return worst_case ? 0 : 2 * std::bit_width(static_cast<uint64_t>(count));
}

}  // namespace quickselect

// Sets `key` and `below` of targets that are sorted by rank, given the keys of ranks [base, base +
// count). `spare` holds as many; both are overwritten, up to a vector past the end.
template <typename Key>
void Quickselect(Key* keys, Key* spare, int64_t count, int64_t base, std::span<Target<Key>> targets,
                 bool worst_case) {
  quickselect::Refine(keys, spare, count, base, quickselect::SomeRanks<Key>{targets},
                      quickselect::Patience(count, worst_case));
}

template <typename Key>
void Quicksort(Key* keys, Key* spare, int64_t count, Key* sorted, bool worst_case) {
  quickselect::Refine(keys, spare, count, 0, quickselect::AllRanks<Key>{sorted},
                      quickselect::Patience(count, worst_case));
}

}  // namespace jaxmask
