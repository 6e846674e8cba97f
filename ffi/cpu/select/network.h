// Sorts lines of keys lane by lane, with Batcher's odd-even merge sort. Its first rounds sort a few
// lines at a time in registers; the later ones are bound by their stores.
#pragma once

#include <array>
#include <vector>

#include "common/keys.h"
#include "cpu/simd.h"

namespace jaxmask {
namespace network {

struct Pair {
  int lower, upper;
};

// Calls body(pair) on the comparisons that sort `length` keys, whose runs of `sorted` are in order.
template <typename Body>
constexpr void ForEachPair(int length, int sorted, Body body) {
  for (int run = sorted; run < length; run *= 2) {
    for (int gap = run; gap > 0; gap /= 2) {
      for (int first = gap % run; first + gap < length; first += 2 * gap) {
        for (int i = first; i < first + gap && i + gap < length; ++i) {
          if ((i ^ (i + gap)) < 2 * run) body(Pair{i, i + gap});
        }
      }
    }
  }
}

template <int kLength>
inline constexpr auto kPairs = [] {
  constexpr int kCount = [] {
    int count = 0;
    ForEachPair(kLength, 1, [&](Pair) { ++count; });
    return count;
  }();
  std::array<Pair, kCount> pairs{};
  ForEachPair(kLength, 1, [&, i = 0](Pair pair) mutable { pairs[i++] = pair; });
  return pairs;
}();

template <typename V>
JAXMASK_INLINE void Order(V& lower, V& upper) {
  const V least = simd::Min(lower, upper);
  upper = simd::Max(lower, upper), lower = least;
}

}  // namespace network

template <typename Key>
class SortingNetwork {
 public:
  // Lines are `width` keys apart. Only those that are `wanted` come out right.
  SortingNetwork(std::vector<char> wanted, int width) : length_(wanted.size()), width_(width) {
    std::vector<network::Pair> all;
    network::ForEachPair(length_, kRun, [&](network::Pair pair) { all.push_back(pair); });
    for (auto pair = all.rbegin(); pair != all.rend(); ++pair) {
      if (!wanted[pair->lower] && !wanted[pair->upper]) continue;
      wanted[pair->lower] = wanted[pair->upper] = true;
      merges_.push_back({pair->lower * width, pair->upper * width});
    }
    std::ranges::reverse(merges_);
  }

  // Sorts the first `lanes` keys of each line, rounded up to whole vectors.
  void Sort(const Key* from, Key* to, int64_t lanes) const {
    for (int line = 0; line < length_; line += kRun) {
      SortRun<kRun>(from + line * width_, to + line * width_, std::min(length_ - line, kRun),
                    lanes);
    }
    for (const auto [lower, upper] : merges_) {
      for (int64_t i = 0; i < lanes; i += kLanes) {
        auto a = simd::Load(to + lower + i), b = simd::Load(to + upper + i);
        network::Order(a, b);
        simd::Store(to + lower + i, a), simd::Store(to + upper + i, b);
      }
    }
  }

 private:
  static constexpr int kLanes = simd::kLanes<Key>;
  static constexpr int kRun = 16;

  // Takes up to kLines lines.
  template <int kLines>
  void SortRun(const Key* from, Key* to, int lines, int64_t lanes) const {
    constexpr int kFewer = kLines - 4;
    if constexpr (kFewer > 0) {
      if (lines <= kFewer) return SortRun<kFewer>(from, to, lines, lanes);
    }
    const int64_t width = width_;
    for (int64_t i = 0; i < lanes; i += kLanes) {
      simd::Vec<Key> keys[kLines];
#pragma GCC unroll 16
      for (int j = 0; j < kLines; ++j) {
        keys[j] =
            j <= kFewer || j < lines ? simd::Load(from + j * width + i) : simd::Splat(kMaxKey<Key>);
      }
#pragma GCC unroll 64
      for (const auto [lower, upper] : network::kPairs<kLines>)
        network::Order(keys[lower], keys[upper]);
#pragma GCC unroll 16
      for (int j = 0; j < kLines; ++j) {
        if (j <= kFewer || j < lines) simd::Store(to + j * width + i, keys[j]);
      }
    }
  }

  const int length_, width_;
  std::vector<network::Pair> merges_;  // as offsets of the lines
};

}  // namespace jaxmask
