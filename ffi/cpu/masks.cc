// Mask kernels. They walk the mask in words of 64 entries; the tile counts tell each task where
// its first true ranks, so there is one pass and no scratch.
#include "common/masks.h"

#include "cpu/device.h"
#include "cpu/memory.h"
#include "cpu/simd_compress.h"

namespace jaxmask {
namespace {

using simd::Bits;
using simd::kLanes;

constexpr int64_t kWord = 64;

// Up to this row size, copying a word's rows in one go and then overwriting the chosen ones beats
// copying each run once.
constexpr int64_t kShortRowBytes = 128;

int64_t CountTrue(const uint8_t* flags, Range range) {
  int64_t count = 0, i = range.begin;
#pragma GCC unroll 4
  for (; i + kWord <= range.end; i += kWord) count += std::popcount(simd::MaskBits(flags + i));
  return i < range.end ? count + std::popcount(simd::MaskBits(flags + i, range.end - i)) : count;
}

// Trues before `position`, but at most `limit`.
JAXMASK_INLINE int64_t RankAt(const TiledMask& mask, int64_t item, int64_t position,
                              int64_t limit) {
  if (position == 0) return 0;
  if (position == mask.length) return mask.RankOfTile(item, mask.tiles(), limit);
  const int64_t tile = position / kMaskTile;
  const int64_t in_tile = CountTrue(mask.flags.Item<uint8_t>(item), {tile * kMaskTile, position});
  return std::min(limit, mask.RankOfTile(item, tile, limit) + in_tile);
}

// One task's part of one batch item.
struct Span {
  int64_t item;
  const uint8_t* flags;
  Range rows;
  Range ranks;           // of the trues among `rows` that are within the limit
  int64_t index, count;  // which of the item's spans this is

  // Calls body(first row, rows, bits) for each word.
  template <typename Body>
  JAXMASK_INLINE void ForEachWord(Body body) const {
    const uint8_t* const mask = flags;
    const int64_t end = rows.end;
    int64_t row = rows.begin;
    for (; row + kWord <= end; row += kWord) body(row, kWord, simd::MaskBits(mask + row));
    if (row < end) body(row, end - row, simd::MaskBits(mask + row, end - row));
  }
};

// Shares the batch among threads: several short items make a task, and a long one makes several.
template <typename Problem, typename Body>
void ForEachSpan(const Problem& problem, int64_t row_bytes, int64_t limit, Device& device,
                 Body body) {
  const TiledMask& whole = problem.mask;
  int64_t step = CeilDiv(kTaskBytes, row_bytes);
  if (step > kWord) step = CeilDiv(step, kWord) * kWord;
  const int64_t spans = std::max<int64_t>(CeilDiv(whole.length, step), 1);
  const int64_t span_bytes = std::min(step, whole.length) * row_bytes + kWord;
  device.ParallelRanges(whole.batch * spans, span_bytes, [&](Range range) __attribute__((flatten)) {
    const Problem p = problem;  // a copy stays in registers across the stores
    const TiledMask& mask = p.mask;
    for (int64_t i = range.begin; i < range.end; ++i) {
      const int64_t item = spans == 1 ? i : i / spans, index = i - item * spans;
      const Range rows{index * step, std::min(mask.length, (index + 1) * step)};
      const int64_t first = RankAt(mask, item, rows.begin, limit);
      const Range ranks{first, std::max(first, RankAt(mask, item, rows.end, limit))};
      body(p, Span{item, mask.flags.Item<uint8_t>(item), rows, ranks, index, spans});
    }
  });
}

JAXMASK_INLINE Bits KeepFirst(Bits bits, int64_t count) {
  for (int extra = std::popcount(bits) - std::min(count, kWord); extra > 0; --extra) {
    bits ^= std::bit_floor(bits);
  }
  return bits;
}

// Calls body(first, length) for each run of set bits.
template <typename Body>
JAXMASK_INLINE void ForEachRun(Bits bits, Body body) {
  while (bits != 0) {
    const int first = std::countr_zero(bits), length = std::countr_one(bits >> first);
    body(first, length);
    bits &= ~simd::FirstBits(first + length);
  }
}

// Gives rows [first, first + count) of the result their value from x.
struct RowKeeper {
  RowKeeper(const ExpandProblem& p, int64_t item)
      : x(p.x.empty() ? nullptr : p.x.Item(item)), out(p.out.Item(item)), row_bytes(p.row_bytes) {}

  JAXMASK_INLINE void operator()(int64_t first, int64_t count) const {
    if (x == nullptr) {
      std::memset(out + first * row_bytes, 0, count * row_bytes);
    } else if (x != out) {
      CopyBytes(out + first * row_bytes, x + first * row_bytes, count * row_bytes);
    }
  }

  const std::byte* const x;
  std::byte* const out;
  const int64_t row_bytes;
};

template <typename T>
void ExpandElements(const ExpandProblem& p, const Span& span) {
  static constexpr T kZeros[kWord] = {};
  const RowKeeper keep(p, span.item);
  const T* const x = reinterpret_cast<const T*>(keep.x);
  T* const out = reinterpret_cast<T*>(keep.out);
  const T* source = p.source.Item<T>(span.item) + span.ranks.begin;
  const T* const source_end = p.source.Item<T>(span.item) + p.source_rows;
  const T* const buffer_end = reinterpret_cast<T*>(p.source.data) + p.source.items * p.source_rows;
  span.ForEachWord([&](int64_t row, int64_t count, Bits bits) __attribute__((always_inline)) {
    if (source_end - source < kWord)
      bits = source == source_end ? 0 : KeepFirst(bits, source_end - source);
    if (bits == 0 && x == out) return;
    const T* const old = x == nullptr ? kZeros : x + row;
    PrefetchAhead(old, kWord * sizeof(T));
    PrefetchAhead(source, kWord * sizeof(T) * 3 / 4);
    const auto chosen = [&](int i) { return bits >> i & simd::FirstBits(kLanes<T>); };
    int i = 0;
    if (buffer_end - source >= kWord) {
#pragma GCC unroll 8
      for (; i + kLanes<T> <= count; i += kLanes<T>) {
        simd::ExpandStore(out + row + i, simd::Load(old + i), source, chosen(i));
        source += std::popcount(chosen(i));
      }
    } else if (bits == 0) {
      return keep(row, count);
    }
    // The same, without touching what follows any buffer.
    for (; i < count; i += kLanes<T>) {
      T taken[kLanes<T>], merged[kLanes<T>];
      simd::Store(taken, simd::LoadFirst(source, buffer_end - source));
      simd::ExpandStore(merged, simd::LoadFirst(old + i, count - i), taken, chosen(i));
      simd::StoreFirst(out + row + i, simd::Load(merged), count - i);
      source += std::popcount(chosen(i));
    }
  });
}

void ExpandRows(const ExpandProblem& p, const Span& span) {
  const RowKeeper keep(p, span.item);
  const int64_t row_bytes = p.row_bytes;
  const std::byte* source = p.source.Item(span.item) + span.ranks.begin * row_bytes;
  int64_t left = span.ranks.size();
  span.ForEachWord([&](int64_t row, int64_t count, Bits bits) {
    bits = left == 0 ? 0 : KeepFirst(bits, left);
    left -= std::popcount(bits);
    const auto take = [&](int first, int length) {
      CopyBytes(keep.out + (row + first) * row_bytes, source, length * row_bytes);
      source += length * row_bytes;
    };
    if (row_bytes <= kShortRowBytes && ~bits != 0) {
      keep(row, count);
      simd::ForEachBit(bits, [&](int i) { take(i, 1); });
    } else {
      ForEachRun(~bits & simd::FirstBits(count),
                 [&](int first, int length) { keep(row + first, length); });
      ForEachRun(bits, take);
    }
  });
}

// What CompactElements reads: the elements of x, or their positions.
template <typename T>
struct Elements {
  const T* x;
  JAXMASK_INLINE T One(int64_t i) const { return simd::LoadAs<T>(x + i); }
  JAXMASK_INLINE simd::Vec<T> Many(int64_t i) const { return simd::Load(x + i); }
  JAXMASK_INLINE void Prefetch(int64_t i) const { PrefetchAhead(x + i, kWord * sizeof(T)); }
};

template <typename T>
struct Positions {
  JAXMASK_INLINE T One(int64_t i) const { return static_cast<T>(i); }
  JAXMASK_INLINE simd::Vec<T> Many(int64_t i) const { return simd::Iota<T>() + One(i); }
  JAXMASK_INLINE void Prefetch(int64_t) const {}
};

template <typename T, typename Input>
void CompactElements(const Span& span, Input input, T* result, int64_t size, T padding,
                     const TiledMask& mask) {
  // A word with this few trues is quicker to pick apart, and its other cache lines stay unread.
  constexpr int kFewTrues = kWord / kLanes<T> / 2;
  T* out = result + span.ranks.begin;
  T* const end = result + span.ranks.end;  // what follows is another thread's
  span.ForEachWord([&](int64_t row, int64_t count, Bits bits) __attribute__((always_inline)) {
    if (count == kWord && end - out >= kWord && std::popcount(bits) > kFewTrues) {
      input.Prefetch(row);
#pragma GCC unroll 8
      for (int i = 0; i < kWord; i += kLanes<T>) {
        const Bits chosen = bits >> i & simd::FirstBits(kLanes<T>);
        simd::CompressStore(out, input.Many(row + i), chosen);
        out += std::popcount(chosen);
      }
    } else if (out != end) {
      simd::ForEachBit(KeepFirst(bits, end - out),
                       [&](int i) { simd::Store(out++, input.One(row + i)); });
    }
  });
  const Range rest = mask.Padding(span.item, size).Piece(span.index, span.count);
  int64_t i = rest.begin;
  for (; i + kLanes<T> <= rest.end; i += kLanes<T>) simd::Store(result + i, simd::Splat(padding));
  for (; i < rest.end; ++i) simd::Store(result + i, padding);
}

void CompactRows(const CompactProblem& p, const Span& span) {
  const int64_t row_bytes = p.row_bytes;
  const std::byte* const x = p.x.Item(span.item);
  std::byte* const result = p.out.Item(span.item);
  int64_t rank = span.ranks.begin;
  span.ForEachWord([&](int64_t row, int64_t, Bits bits) {
    if (rank == span.ranks.end) return;
    bits = KeepFirst(bits, span.ranks.end - rank);
    const auto take = [&](int first, int length) {
      CopyBytes(result + rank * row_bytes, x + (row + first) * row_bytes, length * row_bytes);
      rank += length;
    };
    if (row_bytes <= kShortRowBytes && ~bits != 0) {
      simd::ForEachBit(bits, [&](int i) { take(i, 1); });
    } else {
      ForEachRun(bits, take);
    }
  });
  const Range rest = p.mask.Padding(span.item, p.size).Piece(span.index, span.count);
  std::memset(result + rest.begin * row_bytes, 0, rest.size() * row_bytes);
}

// What a row costs on average, if only the true ones move and there are at most `limit`. More work
// is cut finer than that, because its trues may lie together.
int64_t SparseRowBytes(const TiledMask& mask, int64_t row_bytes, int64_t limit) {
  const int64_t moved = std::min(limit, mask.length) * row_bytes;
  const int64_t fineness = Clamp(moved / kTaskBytes, 1, 32);
  return Clamp(CeilDiv(moved * fineness, std::max<int64_t>(mask.length, 1)), 1, row_bytes);
}

}  // namespace

void CountTiles(const TiledMask& mask, Device& device) {
  const int64_t tiles = mask.tiles();
  // Reading is cheap next to waking a thread, so tasks are several times the usual size.
  const int64_t tile_cost = std::min(mask.length, kMaskTile) / 4 + kWord;
  device.ParallelRanges(mask.batch * tiles, tile_cost, [&](Range range) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      const int64_t item = tiles == 1 ? i : i / tiles, tile = i - item * tiles;
      const int64_t count = CountTrue(mask.flags.Item<uint8_t>(item), mask.Tile(tile));
      Integers(mask.ends, item).Set(tile, count);
    }
  });
  for (int64_t item = 0; tiles > 1 && item < mask.batch; ++item) {
    const Integers ends(mask.ends, item);
    for (int64_t tile = 1; tile < tiles; ++tile) ends.Set(tile, ends[tile - 1] + ends[tile]);
  }
}

void Expand(const ExpandProblem& p, Device& device) {
  if (p.x.data != p.out.data) PreferHugePages(p.out);
  const bool done = DispatchWidth(p.row_bytes, [&]<typename T>(T) {
    ForEachSpan(p, sizeof(T), p.source_rows, device,
                [](const ExpandProblem& p, const Span& span) { ExpandElements<T>(p, span); });
  });
  if (done) return;
  const int64_t cost =
      p.x.data == p.out.data ? SparseRowBytes(p.mask, p.row_bytes, p.source_rows) : p.row_bytes;
  ForEachSpan(p, cost, p.source_rows, device,
              [](const ExpandProblem& p, const Span& span) { ExpandRows(p, span); });
}

void Compact(const CompactProblem& p, Device& device) {
  PreferHugePages(p.out);
  const bool done = DispatchWidth(p.row_bytes, [&]<typename T>(T) {
    ForEachSpan(p, sizeof(T), p.size, device, [](const CompactProblem& p, const Span& span) {
      CompactElements(span, Elements<T>{p.x.Item<T>(span.item)}, p.out.Item<T>(span.item), p.size,
                      static_cast<T>(p.padding), p.mask);
    });
  });
  if (done) return;
  ForEachSpan(p, SparseRowBytes(p.mask, p.row_bytes, p.size), p.size, device,
              [](const CompactProblem& p, const Span& span) { CompactRows(p, span); });
}

void Locate(const LocateProblem& p, Device& device) {
  PreferHugePages(p.out);
  const auto locate = [&]<typename T>(T padding) {
    ForEachSpan(p, sizeof(T), p.size, device, [&](const LocateProblem& p, const Span& span) {
      CompactElements(span, Positions<T>{}, p.out.Item<T>(span.item), p.size, padding, p.mask);
    });
  };
  p.out.width == 4 ? locate(static_cast<uint32_t>(p.padding))
                   : locate(static_cast<uint64_t>(p.padding));
}

}  // namespace jaxmask
