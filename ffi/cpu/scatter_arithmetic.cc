// The loops of cpu/scatter/arithmetic.h. The compiler vectorizes them along a row.
#include <span>

#include "cpu/scatter/arithmetic.h"

namespace jaxmask {
namespace {

// On shorter rows, looking up which row to prefetch costs as much as applying one.
constexpr int64_t kShortRowBytes = 256;

// Calls body(targets, sources, length) on `count` modulo a cache line's worth of elements, in
// lengths that the compiler knows and needs no loop for.
template <typename Target, typename Source, typename Body>
JAXMASK_INLINE void InKnownLengths(Target* z, const Source* u, int64_t count, Body body) {
#pragma GCC unroll 6
  for (int64_t length = 32 / sizeof(Source); length > 0; length /= 2) {
    if (count & length) body(z, u, length), z += length, u += length;
  }
}

// Calls body(targets, sources, count) on each cache line's worth of each update, while the same
// piece of a later update is on its way into the cache.
template <typename Target, typename Source, typename Body>
JAXMASK_INLINE void ForEachPiece(const Strip& strip, const Block& block, Body body) {
  const int64_t target_pitch = strip.target_pitch, source_pitch = strip.source_pitch;
  constexpr int64_t kPiece = 64 / sizeof(Source);
  Target* const targets = reinterpret_cast<Target*>(strip.targets);
  const Source* const sources = reinterpret_cast<const Source*>(strip.sources);
  const int64_t size = block.size, count = strip.width;
  const bool is_far = strip.is_far;
  const int64_t ahead = Clamp(4 * kPrefetchBytes / (count * sizeof(Source)), 1, Block::kSlack / 2);
  for (int64_t i = 0; i < size; ++i) {
    Target* const z = targets + block.targets[i] * target_pitch;
    const Source* const u = sources + block.sources[i] * source_pitch;
    const Target* const next_z = targets + block.targets[i + ahead] * target_pitch;
    const Source* const next_u = sources + block.sources[i + ahead] * source_pitch;
    const auto prefetch = [&](int64_t first) __attribute__((always_inline)) {
      if (is_far) PrefetchFar(next_z + first);
      PrefetchFar(next_u + first);
    };
    int64_t first = 0;
    for (; first + kPiece <= count; first += kPiece)
      prefetch(first), body(z + first, u + first, kPiece);
    if (first == count) continue;
    prefetch(count - 1);
    InKnownLengths(z + first, u + first, count, body);
  }
}

// Calls body(target row, source row), for rows of a few cache lines at most.
template <typename Target, typename Source, typename Body>
JAXMASK_INLINE void ForEachShortRow(const Strip& strip, const Block& block, Body body) {
  const int64_t target_pitch = strip.target_pitch, source_pitch = strip.source_pitch;
  constexpr int kStep = 8;
  Target* const targets = reinterpret_cast<Target*>(strip.targets);
  const Source* const sources = reinterpret_cast<const Source*>(strip.sources);
  const auto apply = [&](int64_t i) __attribute__((always_inline)) {
    body(targets + block.targets[i] * target_pitch, sources + block.sources[i] * source_pitch);
  };
  const int64_t size = block.size;
  const bool is_far = strip.is_far;
  int64_t i = 0;
  for (; i + kStep <= size; i += kStep) {
    PrefetchAt(sources + block.sources[i] * source_pitch, kPrefetchBytes);
    if (is_far) {
#pragma GCC unroll 8
      for (int j = 1; j <= kStep; ++j) {
        __builtin_prefetch(targets + block.targets[i + Block::kSlack - j] * target_pitch);
      }
    }
#pragma GCC unroll 2
    for (int j = 0; j < kStep; ++j) apply(i + j);
  }
  for (; i < size; ++i) apply(i);
}

// The same rows as single elements, with pitches that the compiler knows.
JAXMASK_INLINE Strip AsElements(const Strip& strip) {
  return {strip.targets, strip.sources, 1, 1, 1, strip.is_far};
}

template <typename Format, Reduction kOp>
void Apply(ElementType type, const Strip& strip, const Block& block) {
  using Wide = typename Format::Wide;
  using Stored = typename Format::Stored;
  const Format format(type);
  const auto step = [format](Wide* z, const Stored* u)
                        __attribute__((always_inline)) { *z = Step(kOp, *z, format.Widen(*u)); };
  const int64_t count = strip.width;
  if (count == 1 && strip.has_whole_rows())
    return ForEachShortRow<Wide, Stored>(AsElements(strip), block, step);
  const auto steps = [&](Wide* z, const Stored* u, int64_t length) __attribute__((always_inline)) {
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) step(z + i, u + i);
  };
  const auto tiny_rows = [&]<int kCount>() {
    ForEachShortRow<Wide, Stored>(strip, block,
                                  [&](Wide* z, const Stored* u) __attribute__((always_inline)) {
                                    steps(z, u, kCount & -2);
                                    if (kCount % 2 == 1) step(z + kCount - 1, u + kCount - 1);
                                  });
  };
  if (count == 2) return tiny_rows.template operator()<2>();
  if (count == 3) return tiny_rows.template operator()<3>();
  if (count == 4) return tiny_rows.template operator()<4>();
  if (count * sizeof(Stored) < kShortRowBytes && !strip.is_far) {
    return ForEachShortRow<Wide, Stored>(
        strip, block, [&](Wide* z, const Stored* u) __attribute__((always_inline)) {
          constexpr int64_t kPiece = 64 / sizeof(Stored);
#pragma GCC unroll 1
          for (int64_t left = count; left >= kPiece; left -= kPiece, z += kPiece, u += kPiece) {
            PrefetchAt(u, kPrefetchBytes), steps(z, u, kPiece);
          }
          InKnownLengths(z, u, count, steps);
        });
  }
  ForEachPiece<Wide, Stored>(strip, block, steps);
}

template <typename Format, Reduction kOp>
void ApplyElements(ElementType type, const Elements& elements) {
  using Wide = typename Format::Wide;
  constexpr int kStep = 16, kAhead = 128;
  const Format format(type);
  Wide* const targets = reinterpret_cast<Wide*>(elements.targets);
  const auto* const sources = reinterpret_cast<const typename Format::Stored*>(elements.sources);
  const int32_t* const coordinates = elements.coordinates;
  const int64_t count = elements.count, length = elements.length;
  const bool is_far = elements.is_far;
  // A bad update goes to a spare target, since a branch on it could be mispredicted half the time.
  Wide spare[kStep] = {};
  const auto apply_any = [&](int64_t i) {
    const uint64_t slot = Places::Wrap<int64_t>(coordinates[i], length);
    Wide* const choices[] = {spare + i % kStep, targets + slot % (uint64_t{1} << 32)};
    Wide* const z = choices[slot < static_cast<uint64_t>(length)];
    *z = Step(kOp, *z, format.Widen(sources[i]));
  };
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    PrefetchAt(coordinates + i, kPrefetchBytes);
    PrefetchAt(sources + i, kPrefetchBytes);
    if (is_far && i + kStep + kAhead <= count) {
#pragma GCC unroll 16
      for (int j = 0; j < kStep; ++j)
        PrefetchFar(targets, coordinates[i + kAhead + j] * int64_t{sizeof(Wide)});
    }
    simd::Bits plain = ~simd::Bits{0};
    for (int j = 0; j < kStep; j += simd::kLanes<uint32_t>) {
      plain &= simd::LessBits(simd::LoadAs<simd::Vec<uint32_t>>(coordinates + i + j),
                              simd::Splat<uint32_t>(length));
    }
    if (plain != simd::FirstBits(simd::kLanes<uint32_t>)) {
      for (int j = 0; j < kStep; ++j) apply_any(i + j);
      continue;
    }
#pragma GCC unroll 4
    for (int j = 0; j < kStep; ++j) {
      Wide* const z = targets + coordinates[i + j];
      *z = Step(kOp, *z, format.Widen(sources[i + j]));
    }
  }
  for (; i < count; ++i) apply_any(i);
}

void Set(ElementType type, const Strip& strip, const Block& block) {
  const int64_t row_bytes = strip.width * type.width;
  const bool done = strip.has_whole_rows() && DispatchWidth(row_bytes, [&]<typename T>(T) {
                      ForEachShortRow<T, T>(AsElements(strip), block,
                                            [](T* z, const T* u) { std::memcpy(z, u, sizeof(T)); });
                    });
  if (done) return;
  const Strip bytes{strip.targets,
                    strip.sources,
                    strip.target_pitch * type.width,
                    strip.source_pitch * type.width,
                    row_bytes,
                    strip.is_far};
  if (row_bytes < 64) {
    return ForEachShortRow<std::byte, std::byte>(
        bytes, block, [row_bytes](auto* z, auto* u) { CopyBytes(z, u, row_bytes); });
  }
  ForEachPiece<std::byte, std::byte>(
      bytes, block, [](auto* z, auto* u, int64_t length) __attribute__((always_inline)) {
        std::memcpy(z, u, length);
      });
}

template <typename Format>
constexpr bool kIsPlain = std::is_same_v<typename Format::Stored, typename Format::Wide>;

template <typename Format>
void Widen(ElementType type, const std::byte* from, std::byte* to, int64_t count) {
  if (kIsPlain<Format>) return CopyBytes(to, from, count * type.width);
  const Format format(type);
  const auto* const stored = reinterpret_cast<const typename Format::Stored*>(from);
  auto* const wide = reinterpret_cast<typename Format::Wide*>(to);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) wide[i] = format.Widen(stored[i]);
}

template <typename Format>
void Narrow(ElementType type, const std::byte* from, std::byte* to, int64_t count) {
  if (kIsPlain<Format>) return CopyBytes(to, from, count * type.width);
  const Format format(type);
  const auto* const wide = reinterpret_cast<const typename Format::Wide*>(from);
  auto* const stored = reinterpret_cast<typename Format::Stored*>(to);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) stored[i] = format.Narrow(wide[i]);
}

template <typename Wide, Reduction kOp>
void Clear(std::byte* targets, int64_t count) {
  Wide* const wide = reinterpret_cast<Wide*>(targets);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) wide[i] = Identity<Wide>(kOp);
}

// Applying an identity could still change a subnormal or a NaN that no update addressed.
template <typename Wide, Reduction kOp>
void Merge(const std::byte* from, std::byte* to, int64_t count) {
  const Wide* const u = reinterpret_cast<const Wide*>(from);
  Wide* const z = reinterpret_cast<Wide*>(to);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const Wide old = z[i], merged = Step(kOp, old, u[i]);
    z[i] = u[i] == Identity<Wide>(kOp) ? old : merged;
  }
}

template <typename Wide>
void AverageRows(std::byte* sums, const int64_t* counts, int64_t rows, int64_t width) {
  // A row that needs no division keeps its bits. The others are listed first, since a branch for
  // each row would often be mispredicted.
  constexpr int kListed = 256;
  for (int64_t first = 0; first < rows; first += kListed) {
    int64_t listed[kListed], size = 0;
    for (int64_t i = first; i < std::min(rows, first + kListed); ++i) {
      listed[size] = i;
      size += counts[i] > 1;
    }
    for (const int64_t i : std::span(listed, size)) {
      Wide* const row = reinterpret_cast<Wide*>(sums) + i * width;
      const int64_t count = counts[i];
      const auto divide = [&](Wide* z, const Wide*, int64_t length) __attribute__((always_inline)) {
#pragma omp simd
        for (int64_t j = 0; j < length; ++j) z[j] = Average(z[j], count);
      };
      width * sizeof(Wide) < 64 ? InKnownLengths(row, row, width, divide) : divide(row, row, width);
    }
  }
}

template <typename Format, Reduction kOp>
Arithmetic Make(ElementType type) {
  using Wide = typename Format::Wide;
  constexpr bool kMean = kOp == Reduction::kMean;
  Arithmetic made{type, sizeof(Wide), Apply < Format, kMean ? Reduction::kAdd : kOp >,
                  Clear<Wide, Merging(kOp)>};
  // Regrouped products could overflow, and the reverse forms would need even groups.
  if constexpr (!IsProduct(kOp) && kOp != Reduction::kReverseSubtract) {
    made.merge = Merge<Wide, Merging(kOp)>;
    made.apply_elements = ApplyElements < Format, kMean ? Reduction::kAdd : kOp > ;
  }
  made.widen = Widen<Format>, made.narrow = Narrow<Format>;
  made.needs_copy = !kIsPlain<Format>;
  if constexpr (kMean) made.average = AverageRows<Wide>;
  return made;
}

}  // namespace

Arithmetic ArithmeticFor(ElementType type, Reduction op) {
  Arithmetic found{};
  if (op == Reduction::kSet) {
    found = {type, type.width, Set};
    DispatchWidth(type.width, [&]<typename T>(T) {
      found.apply_elements = ApplyElements<Native<T>, Reduction::kSet>;
    });
    return found;
  }
  DispatchFormat(type, op, [&]<typename Format>(Format) {
    const auto match = [&]<Reduction kOp>() {
      if constexpr (kOp != Reduction::kSet && IsUsed<Format>(kOp)) {
        if (op == kOp) found = Make<Format, kOp>(type);
      }
    };
    [&]<int... kOp>(std::integer_sequence<int, kOp...>) {
      (match.template operator()<static_cast<Reduction>(kOp)>(), ...);
    }(std::make_integer_sequence<int, static_cast<int>(Reduction::kMean) + 1>{});
  });
  if (found.apply == nullptr) throw std::logic_error("no such reduction for this dtype");
  return found;
}

}  // namespace jaxmask
