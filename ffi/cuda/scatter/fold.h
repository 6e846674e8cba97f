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

  static constexpr int kColumns = kLanes;
  static constexpr int kBlocks = std::is_arithmetic_v<Wide> && kLanes <= 4 ? 4 : kRoomyBlocks;

  struct Lanes {
    Wide of[kLanes];
  };

  // As they are in memory.
  struct Packed {
    Stored lanes[kLanes];
  };

  __device__ Packed Load(const std::byte* row, int64_t column) const {
    const Stored* const from = reinterpret_cast<const Stored*>(row) + column * kLanes;
    if constexpr (kLanes == 1) return {{*from}};
    if constexpr (kLanes > 1) return BitCast<Packed>(LoadVector(from));
  }

  __device__ void Store(std::byte* row, int64_t column, const Packed& packed) const {
    Stored* const to = reinterpret_cast<Stored*>(row) + column * kLanes;
    if constexpr (kLanes == 1) *to = packed.lanes[0];
    if constexpr (kLanes > 1) StoreVector(to, BitCast<Vector<Stored>>(packed));
  }

  __device__ Lanes Widen(const Packed& packed) const {
    Lanes lanes;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) lanes.of[i] = format.Widen(packed.lanes[i]);
    return lanes;
  }

  __device__ Lanes Start() const {
    Lanes lanes;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) lanes.of[i] = identity;
    return lanes;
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

  // Applies widen(load(i)) for each i below `count`, in order. The common reductions have
  // several loads in flight.
  template <typename Load, typename Widen>
  __device__ __forceinline__ static void Apply(Lanes& z, Reduction op, int count, Load load,
                                               Widen widen) {
    const auto step = [&](Reduction how, const Lanes& u) {
#pragma unroll
      for (int i = 0; i < kLanes; ++i) z.of[i] = Step(how, z.of[i], u.of[i]);
    };
    const auto in_flight = [&](Reduction how) {
      constexpr int kInFlight = sizeof(load(0)) > kVectorBytes ? 2 : 4;
#pragma unroll 1
      for (int first = 0; first < count; first += kInFlight) {
        decltype(load(0)) loaded[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) loaded[i] = load(min(first + i, count - 1));
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          if (first + i < count) step(how, widen(loaded[i]));
        }
      }
    };
    if constexpr (std::is_arithmetic_v<Wide>) {
      if (op == Reduction::kAdd || op == Reduction::kMean) return in_flight(Reduction::kAdd);
    }
    if constexpr (kLanes > 1) {
      if (op == Reduction::kMax) return in_flight(Reduction::kMax);
      if (op == Reduction::kMin) return in_flight(Reduction::kMin);
    }
#pragma unroll 1
    for (int i = 0; i < count; ++i) step(op, widen(load(i)));
  }

  // Applies `count` spans of this level from `position` on. Level 0 is single updates.
  __device__ __forceinline__ void ApplySpans(Lanes& z, int level, int64_t position, int count,
                                             int64_t copy, int64_t key, int64_t column) const {
    if (level == 0) {
      const std::byte* const updates = p.updates.Item(runs.entries.ItemOfKey(copy, key));
      Apply(
          z, p.reduction, count,
          [&](int i) { return Load(runs.Update(p, updates, position + i), column); },
          [&](const Packed& packed) { return Widen(packed); });
    } else {
      const Lanes* const first = &Summary(level, copy, position, column);
      Apply(
          z, Merging(p.reduction), count,
          [&](int i) { return first[i * runs.entries.copies * columns]; },
          [](const Lanes& lanes) { return lanes; });
    }
  }

  // Applies a part of one run.
  __device__ __forceinline__ void Walk(Lanes& z, Range range, int64_t copy, int64_t key,
                                       int64_t column) const {
    while (range.size() > 0) {
      int level = 0;
      const auto fits = [&](int64_t length) {
        return (range.begin & (length - 1)) == 0 && length <= range.size();
      };
      while (level < levels && fits(int64_t{kSpan} << level * kSpanBits)) ++level;
      // As many as there are before a longer span may begin.
      const int shift = level * kSpanBits;
      const int64_t left = range.size() >> shift;
      const int count = left < kSpan ? left : kSpan - (range.begin >> shift & (kSpan - 1));
      ApplySpans(z, level, range.begin, count, copy, key, column);
      range.begin += int64_t{count} << shift;
    }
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
    auto summary = fold.Start();
    fold.ApplySpans(summary, level - 1, first, kSpan, copy, key, column);
    fold.Summary(level, copy, first, column) = summary;
  });
}

// With the runs' bounds, a thread takes a row of the result, and copies x's if it has no run.
// Otherwise it takes an entry, and has work only if that begins a run.
template <typename Fold>
__global__ void __launch_bounds__(kThreads, Fold::kBlocks) FoldKernel(Fold fold, int64_t rows) {
  const ScatterProblem& p = fold.p;
  const Runs& runs = fold.runs;
  runs.entries.ForEach(rows, fold.columns, [&](int64_t copy, int64_t i, int64_t column) {
    const bool by_key = runs.bounds != nullptr;
    const int64_t key = by_key ? i : runs.Key(i);
    if (!by_key && (key == runs.entries.keys || (i > 0 && key == runs.Key(i - 1)))) return;
    const std::byte* const original = runs.entries.Original(p, copy, key);
    auto packed = original == nullptr ? typename Fold::Packed{} : fold.Load(original, column);
    const Range run = by_key ? runs.RunOf(key) : Range{i, runs.Edge(i, 1) + 1};
    std::byte* const row = runs.entries.Target(p, copy, key);
    if (run.size() == 0) return fold.Store(row, column, packed);

    auto z = p.include_self ? fold.Widen(packed) : fold.Start();
    fold.Walk(z, run, copy, key, column);
    if constexpr (!requires { Fold::Wide::exponent; }) {
      if (p.reduction == Reduction::kMean) {
#pragma unroll
        for (auto& lane : z.of) lane = Average(lane, run.size() + p.include_self);
      }
    }
#pragma unroll
    for (int lane = 0; lane < Fold::kColumns; ++lane)
      packed.lanes[lane] = fold.format.Narrow(z.of[lane]);
    fold.Store(row, column, packed);
  });
}

template <typename Fold>
__global__ void __launch_bounds__(kThreads) PrecedingKernel(Fold fold, int32_t* exponents) {
  const Entries& entries = fold.runs.entries;
  entries.ForEach(entries.size, fold.columns, [&](int64_t copy, int64_t own, int64_t column) {
    const int64_t key = fold.runs.Key(own);
    if (key == entries.keys) return;
    auto product = fold.Start();
    fold.Walk(product, {fold.runs.Edge(own, -1), own}, copy, key, column);
    const int64_t entry =
        entries.ItemOfKey(copy, key) * fold.p.places.entries + fold.runs.Entry(own);
    product.of[0].Store(fold.p.out.template Item<typename Fold::Stored>(0), exponents,
                        entry * fold.columns + column);
  });
}

// Summarizes the spans of the runs. Integer division cannot be regrouped, and has none.
template <int kLanes, typename Format>
Fold<Format, kLanes> PrepareFold(const ScatterProblem& p, Format format,
                                 typename Format::Wide identity, const Runs& runs, Device& device) {
  using Job = Fold<Format, kLanes>;
  Job fold{p, runs, format, identity, p.width / kLanes};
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
auto PrepareProducts(const ScatterProblem& p, Format format, const Runs& runs, Device& device) {
  const auto one = Identity<typename Format::Wide>(Reduction::kMultiply);
  return PrepareFold<1>(p, ScaledFormat<Format>{format}, {one, 0}, runs, device);
}

}  // namespace jaxmask
