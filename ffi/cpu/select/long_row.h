// A few ranks of a long row, without copying it. A sample gives two pivots around each rank. One
// read-only pass counts the keys below each such band and collects those inside, and quickselect
// finishes on these. If the sample misled, radix passes take over.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "cpu/device.h"
#include "cpu/select/interval.h"
#include "cpu/select/quickselect.h"

namespace jaxmask {

template <typename Key>
class LongRow {
 public:
  using Targets = std::span<Target<Key>>;

  // Sets `key` and `below` of targets that are sorted by rank, and returns whether the row has a
  // NaN. Returns nothing if the ranks are so many that their bands would cover much of the row.
  std::optional<bool> Find(const Row<Key>& row, Targets targets, bool worst_case,
                           const Device& device) {
    if (!PlanBands(row, targets)) return std::nullopt;
    std::atomic<bool> has_nan = false;
    device.ParallelRanges(row.length, TaskUnit(device), [&](Range range) {
      if (Scan(row, range)) has_nan = true;
    });
    for (const Band& band : bands_) Finish(row, band, worst_case, device);
    return has_nan;
  }

 private:
  // More bands than this cost more, one after the other, than partitioning a copy.
  static constexpr size_t kMaxBands = 12;

  // Keys that a filter takes between two looks at how many it has collected.
  static constexpr int64_t kStep = 4 * kBlockKeys;

  struct Counts {
    int64_t below = 0, at_low = 0, at_high = 0;
  };

  struct Band {
    Targets targets;
    Range sampled;  // the pivots' ranks in the sample
    Key low = 0, high = 0;
    // Keys equal to a pivot are counted instead of collected, if the sample has many.
    bool tied = false;
    Counts counts = {};
    Key* keys = nullptr;
    int64_t size = 0, capacity = 0;
  };

  static int64_t TaskUnit(const Device& device) { return device.threads() > 1 ? sizeof(Key) : 0; }

  bool PlanBands(const Row<Key>& row, Targets targets) {
    // Balances the sample's cache misses against the band's size.
    const int64_t samples = std::cbrt(static_cast<double>(row.length) * row.length) / 3;
    bands_.clear();
    int64_t covered = 0;
    for (Target<Key>& target : targets) {
      const Range bracket = Bracket(target.rank, samples, row.length);
      if (bands_.empty() || bracket.begin > bands_.back().sampled.end) {
        if (bands_.size() == kMaxBands) return false;
        bands_.push_back({{&target, 0}, {bracket.begin, bracket.begin}});
      }
      Band& band = bands_.back();
      band.targets = {band.targets.data(), band.targets.size() + 1};
      covered += std::max<int64_t>(bracket.end - band.sampled.end, 0);
      band.sampled.end = std::max(band.sampled.end, bracket.end);
    }
    if (2 * covered > samples) return false;
    ChoosePivots(row, samples);

    int64_t total = 0;
    for (Band& band : bands_) {
      const double width = band.sampled.size();
      total += band.capacity = (width + 4 * std::sqrt(width) + 4) * row.length / samples;
    }
    Key* keys = collected_.Reserve(total + bands_.size() * simd::kLanes<Key>);
    for (Band& band : bands_)
      band.keys = std::exchange(keys, keys + band.capacity + simd::kLanes<Key>);
    return true;
  }

  void ChoosePivots(const Row<Key>& row, int64_t samples) {
    Key* sample = collected_.Reserve(samples);
    // In steps, so that many cache misses are in flight at once.
    constexpr int kInFlight = 64;
    for (int64_t first = 0; first < samples; first += kInFlight) {
      int64_t positions[kInFlight];
      const int count = std::min<int64_t>(kInFlight, samples - first);
      for (int i = 0; i < count; ++i) {
        positions[i] = SamplePosition(first + i, samples, row.length);
        if (row.ready == nullptr) row.reader.Prefetch(row.Offset(positions[i]));
      }
      for (int i = 0; i < count; ++i) sample[first + i] = row.At(positions[i]);
    }
    // Each pivot, and its outer neighbour, which shows whether it is tied.
    std::vector<Target<Key>> pivots;
    for (const Band& band : bands_) {
      const auto [begin, end] = band.sampled;
      for (const int64_t rank : {begin - 1, begin, end, end + 1}) {
        pivots.push_back({Clamp(rank, pivots.empty() ? 0 : pivots.back().rank, samples - 1), 0});
      }
    }
    Quickselect<Key>(sample, spare_.Reserve(samples), samples, 0, pivots, false);
    const Target<Key>* pivot = pivots.data();
    for (Band& band : bands_) {
      const bool has_low = band.sampled.begin >= 0, has_high = band.sampled.end < samples;
      band.low = has_low ? pivot[1].key : kMinKey<Key>;
      band.high = has_high ? pivot[2].key : kMaxKey<Key>;
      band.tied =
          (has_low && pivot[0].key == pivot[1].key) || (has_high && pivot[2].key == pivot[3].key);
      pivot += 4;
    }
  }

  // Counts the keys below a band, and appends those inside it to `out`.
  template <bool kTied>
  struct Filter {
    Key low, high;
    Key* out;
    Counts counts = {};

    JAXMASK_INLINE void operator()(int64_t, simd::Vec<Key> keys, simd::Bits valid) {
      const auto lows = simd::Splat(low), highs = simd::Splat(high);
      const simd::Bits under = simd::LessBits(keys, lows) & valid;
      simd::Bits inside = simd::WithinBits(keys, low, high) & valid;
      if constexpr (kTied) {
        const simd::Bits is_low = simd::EqualBits(keys, lows) & inside;
        const simd::Bits is_high = simd::EqualBits(keys, highs) & (inside ^= is_low);
        inside ^= is_high;
        counts.at_low += std::popcount(is_low);
        counts.at_high += std::popcount(is_high);
      }
      counts.below += std::popcount(under);
      simd::CompressStore(out, keys, inside);
      out += std::popcount(inside);
    }
  };

  bool Scan(const Row<Key>& row, Range range) {
    // What this task has found for one band and not yet handed over.
    struct Pending {
      Counts counts;
      int64_t size = 0;
      Key keys[kBlockKeys + kStep + simd::kLanes<Key>];
    };
    const std::unique_ptr<Pending[]> pending(new Pending[bands_.size()]);
    const auto hand_over = [&](Band& band, Pending& own) {
      const auto add = [](int64_t& total, int64_t& part) {
        return __atomic_fetch_add(&total, std::exchange(part, 0), __ATOMIC_RELAXED);
      };
      const int64_t size = own.size, start = add(band.size, own.size);
      if (start + size <= band.capacity) std::copy_n(own.keys, size, band.keys + start);
      add(band.counts.below, own.counts.below);
      add(band.counts.at_low, own.counts.at_low);
      add(band.counts.at_high, own.counts.at_high);
    };
    // Takes up to kStep of `keys` for one band.
    const auto take = [&](const Row<Key>& keys, Range part, size_t i, bool is_last) {
      Band& band = bands_[i];
      Pending& own = pending[i];
      const auto run = [&](auto filter) {
        const bool saw_nan = keys.ForEachVector(part, filter);
        own.size = filter.out - own.keys, own.counts = filter.counts;
        return saw_nan;
      };
      Key* const out = own.keys + own.size;
      const bool saw_nan = band.tied ? run(Filter<true>{band.low, band.high, out, own.counts})
                                     : run(Filter<false>{band.low, band.high, out, own.counts});
      if (own.size >= kBlockKeys || is_last) hand_over(band, own);
      return saw_nan;
    };
    if (bands_.size() > 1) {  // they share the keys, which are then worth storing
      return row.ForEachBlock(range, [&](int64_t first, const Key* keys, int64_t count) {
        for (size_t i = 0; i < bands_.size(); ++i) {
          take({row.reader, row.column, count, keys}, {0, count}, i, first + count == range.end);
        }
        return true;
      });
    }
    bool saw_nan = false;
    for (int64_t first = range.begin; first < range.end; first += kStep) {
      const int64_t end = std::min(range.end, first + kStep);
      saw_nan |= take(row, {first, end}, 0, end == range.end);
    }
    return saw_nan;
  }

  void Finish(const Row<Key>& row, const Band& band, bool worst_case, const Device& device) {
    const int64_t first = band.counts.below + band.counts.at_low, last = first + band.size;
    const bool usable = band.size <= band.capacity && !worst_case;
    Targets inside;
    for (Target<Key>& target : band.targets) {
      const int64_t rank = target.rank;
      if (rank >= band.counts.below && rank < first) {
        target.key = band.low, target.below = band.counts.below;
      } else if (rank >= last && rank < last + band.counts.at_high) {
        target.key = band.high, target.below = last;
      } else if (usable && rank >= first && rank < last) {
        inside = {inside.empty() ? &target : inside.data(), inside.size() + 1};
      } else {
        RadixSelect(row, target, device);
      }
    }
    if (inside.empty()) return;
    Quickselect(band.keys, spare_.Reserve(band.size), band.size, first, inside, false);
  }

  static void RadixSelect(const Row<Key>& row, Target<Key>& target, const Device& device) {
    Interval keys{kMinKey<Key>, kMaxKey<Key>};
    target.below = 0;
    while (keys.low < keys.high) {
      const int shift = keys.Shift();
      std::vector<int64_t> histogram(Interval::kBuckets);
      std::mutex merging;
      device.ParallelRanges(row.length, sizeof(Key), [&](Range range) {
        std::array<uint32_t, Interval::kBuckets> own{};
        row.ForEachBlock(range, [&](int64_t, const Key* block, int64_t count) {
          KeyBlock<Key> inside;
          Filter<false> filter{static_cast<Key>(keys.low), static_cast<Key>(keys.high),
                               inside.keys};
          simd::ForEachVector(block, count, std::ref(filter));
          for (const Key key : std::span(inside.keys, filter.out))
            ++own[Distance(keys.low, key) >> shift];
          return true;
        });
        const std::lock_guard lock(merging);
        for (int i = 0; i < Interval::kBuckets; ++i) histogram[i] += own[i];
      });
      int bucket = 0;
      while (target.below + histogram[bucket] <= target.rank) target.below += histogram[bucket++];
      keys = keys.Bucket(bucket);
    }
    target.key = static_cast<Key>(keys.low);
  }

  std::vector<Band> bands_;
  Scratch<Key> collected_, spare_;
};

}  // namespace jaxmask
