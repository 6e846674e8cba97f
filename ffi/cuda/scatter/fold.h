// Reduces each run of sorted entries in a fixed tree. Every aligned span of 32, 32^2, ... entries
// that lies within one run is summarized first. One thread then walks each run by the longest spans
// that fit, so a run of any length takes it at most 62 steps a level.
#pragma once

#include "common/scaled.h"
#include "cuda/scatter/runs.h"

namespace jaxmask {

inline constexpr int kSpanBits = Tuned(5, 2);
inline constexpr int kSpan = 1 << kSpanBits;

// A thread takes kLanes adjacent columns.
template <typename Format, int kLanes>
struct Fold {
  using Stored = typename Format::Stored;
  using Wide = typename Format::Wide;

  struct Lanes {
    Wide of[kLanes];
  };

  __device__ Lanes Load(const std::byte* row, int64_t column) const {
    const Stored* const from = reinterpret_cast<const Stored*>(row) + column * kLanes;
    Lanes lanes;
    if constexpr (kLanes == 1) {
      lanes.of[0] = format.Widen(*from);
    } else {
      const Vector<Stored> vector = LoadVector(from);
#pragma unroll
      for (int i = 0; i < kLanes; ++i) lanes.of[i] = format.Widen(vector.lanes[i]);
    }
    return lanes;
  }

  __device__ void Store(std::byte* row, int64_t column, const Lanes& lanes) const {
    Stored* const to = reinterpret_cast<Stored*>(row) + column * kLanes;
    if constexpr (kLanes == 1) {
      *to = format.Narrow(lanes.of[0]);
    } else {
      Vector<Stored> vector;
#pragma unroll
      for (int i = 0; i < kLanes; ++i) vector.lanes[i] = format.Narrow(lanes.of[i]);
      StoreVector(to, vector);
    }
  }

  __device__ Lanes Start() const {
    Lanes lanes;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) lanes.of[i] = identity;
    return lanes;
  }

  // The item that a row of this copy belongs to.
  __device__ int64_t Item(int64_t copy, int64_t key) const {
    return key < p.places.slots ? copy : key / p.places.slots;
  }

  // A level has room for each aligned span, and follows the levels below it.
  JAXMASK_INLINE int64_t Spans(int level) const { return runs.entries.size >> level * kSpanBits; }

  JAXMASK_INLINE int64_t SpansBelow(int level) const {
    int64_t total = 0;
    for (int below = 1; below < level; ++below) total += Spans(below);
    return total;
  }

  __device__ Lanes& Summary(int level, int64_t copy, int64_t position, int64_t column) const {
    const int64_t span = SpansBelow(level) + (position >> level * kSpanBits);
    return summaries[(span * runs.entries.copies + copy) * columns + column];
  }

  // Applies the span of this level that starts at `position`. Level 0 is a single update.
  __device__ void Apply(Lanes& z, int level, const std::byte* updates, int64_t copy,
                        int64_t position, int64_t column) const {
    const Reduction op = level == 0 ? p.reduction : Merging(p.reduction);
    const Lanes u =
        level == 0 ? Load(updates + runs.Entry(position) * p.update_step() * p.row_bytes(), column)
                   : Summary(level, copy, position, column);
#pragma unroll
    for (int i = 0; i < kLanes; ++i) z.of[i] = Step(op, z.of[i], u.of[i]);
  }

  // Applies a run's entries from `range.begin` on, up to `range.end`. Returns how many there were.
  __device__ int64_t Walk(Lanes& z, int64_t key, Range range, int64_t copy, int64_t column) const {
    const std::byte* const updates = p.updates.Item(Item(copy, key));
    int64_t position = range.begin;
    const auto fits = [&](int level) {
      const int64_t length = int64_t{1} << level * kSpanBits, last = position + length - 1;
      return (position & (length - 1)) == 0 && last < range.end && runs.Key(last) == key;
    };
    while (fits(0)) {
      int level = 0;
      while (level < levels && fits(level + 1)) ++level;
      Apply(z, level, updates, copy, position, column);
      position += int64_t{1} << level * kSpanBits;
    }
    return position - range.begin;
  }

  ScatterProblem p;
  Runs runs;
  Format format;
  Wide identity;
  int64_t columns;
  int levels = 0;
  Lanes* summaries = nullptr;
};

template <typename Fold>
__global__ void __launch_bounds__(kThreads) SummarizeKernel(Fold fold, int level) {
  const Entries& entries = fold.runs.entries;
  const int64_t child = int64_t{1} << (level - 1) * kSpanBits;
  entries.ForEach(fold.Spans(level), fold.columns, [&](int64_t copy, int64_t span, int64_t column) {
    const int64_t first = span * kSpan * child, key = fold.runs.Key(first);
    if (key == entries.keys || key != fold.runs.Key(first + kSpan * child - 1)) return;
    const std::byte* const updates = fold.p.updates.Item(fold.Item(copy, key));
    auto summary = fold.Start();
#pragma unroll 2
    for (int i = 0; i < kSpan; ++i) {
      fold.Apply(summary, level - 1, updates, copy, first + i * child, column);
    }
    fold.Summary(level, copy, first, column) = summary;
  });
}

template <typename Fold>
__global__ void __launch_bounds__(kThreads, kRoomyBlocks) FoldKernel(Fold fold) {
  const Entries& entries = fold.runs.entries;
  entries.ForEach(entries.size, fold.columns, [&](int64_t copy, int64_t first, int64_t column) {
    const int64_t key = fold.runs.Key(first);
    if (key == entries.keys || (first > 0 && key == fold.runs.Key(first - 1))) return;
    std::byte* const row = entries.Target(fold.p, copy, key);
    auto z = fold.p.include_self ? fold.Load(row, column) : fold.Start();
    const int64_t count = fold.Walk(z, key, {first, entries.size}, copy, column);
    if constexpr (!requires { Fold::Wide::exponent; }) {
      if (fold.p.reduction == Reduction::kMean) {
#pragma unroll
        for (auto& lane : z.of) lane = Average(lane, count + fold.p.include_self);
      }
    }
    fold.Store(row, column, z);
  });
}

template <typename Fold>
__global__ void __launch_bounds__(kThreads) PrecedingKernel(Fold fold, int32_t* exponents) {
  const Entries& entries = fold.runs.entries;
  entries.ForEach(entries.size, fold.columns, [&](int64_t copy, int64_t own, int64_t column) {
    const int64_t key = fold.runs.Key(own);
    if (key == entries.keys) return;
    int64_t first = own, step = 1;  // gallops back to the run's first entry
    for (; first >= step && fold.runs.Key(first - step) == key; step *= 2) first -= step;
    while (step /= 2) first -= first >= step && fold.runs.Key(first - step) == key ? step : 0;
    auto product = fold.Start();
    fold.Walk(product, key, {first, own}, copy, column);
    const int64_t entry = fold.Item(copy, key) * fold.p.places.entries + fold.runs.Entry(own);
    product.of[0].Store(fold.p.out.template Item<typename Fold::Stored>(0), exponents,
                        entry * fold.columns + column);
  });
}

// Sorts the entries and summarizes their spans. Integer division cannot be regrouped, and has none.
template <int kLanes, typename Format>
Fold<Format, kLanes> PrepareFold(const ScatterProblem& p, Format format,
                                 typename Format::Wide identity, Device& device) {
  using Job = Fold<Format, kLanes>;
  Job fold{p, SortIntoRuns(p.places, device), format, identity, p.width / kLanes};
  const Entries& entries = fold.runs.entries;
  if (kIsInteger<typename Format::Wide> && IsDivision(p.reduction)) return fold;
  while (p.places.entries >> (fold.levels + 1) * kSpanBits > 0) ++fold.levels;
  fold.summaries = device.Scratch<typename Job::Lanes>(fold.SpansBelow(fold.levels + 1) *
                                                       entries.copies * fold.columns);
  for (int level = 1; level <= fold.levels; ++level) {
    Launch(device, SummarizeKernel<Job>, entries.Blocks(fold.Spans(level), fold.columns), fold,
           level);
  }
  return fold;
}

template <typename Format>
auto PrepareProducts(const ScatterProblem& p, Format format, Device& device) {
  const auto one = Identity<typename Format::Wide>(Reduction::kMultiply);
  return PrepareFold<1>(p, ScaledFormat<Format>{format}, {one, 0}, device);
}

}  // namespace jaxmask
