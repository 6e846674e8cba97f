// The loops of cpu/scatter/arithmetic.h. The compiler vectorizes them along a row.
#include "cpu/scatter/arithmetic.h"

namespace jaxmask {
namespace {

// Of a longer row, the hardware's prefetcher finds the rest.
constexpr int64_t kPrefetchedRowBytes = 512;

// Calls body(target row, source row) for each update, with later rows on their way into the cache.
template <typename Target, typename Source, typename Body>
JAXMASK_INLINE void ForEachRow(const Strip& strip, int64_t width, Range columns, const Block& block,
                               Body body) {
  Target* const targets = reinterpret_cast<Target*>(strip.targets) + columns.begin;
  const Source* const sources = reinterpret_cast<const Source*>(strip.sources) + columns.begin;
  const int64_t size = block.size;
  const int64_t prefetched =
      std::min<int64_t>(columns.size(), kPrefetchedRowBytes / sizeof(Source));
  const int64_t ahead =
      Clamp(kPrefetchBytes / (columns.size() * sizeof(Source)), 2, Block::kSlack / 2);
  for (int64_t i = 0; i < size; ++i) {
    const int64_t target = block.targets[i + ahead] * width * sizeof(Target);
    const int64_t source = block.sources[i + ahead] * width * sizeof(Source);
    for (size_t at = 0; at < prefetched * sizeof(Target); at += 64)
      PrefetchAt(targets, target + at);
    for (size_t at = 0; at < prefetched * sizeof(Source); at += 64)
      PrefetchAt(sources, source + at);
    body(targets + block.targets[i] * width, sources + block.sources[i] * width);
  }
}

template <typename Target, typename Source, typename Body>
JAXMASK_INLINE void ForEachElement(const Strip& strip, const Block& block, Body body) {
  Target* const targets = reinterpret_cast<Target*>(strip.targets);
  const Source* const sources = reinterpret_cast<const Source*>(strip.sources);
  const int64_t size = block.size;
  if (strip.is_far) {
    for (int64_t i = 0; i < size; ++i) {
      __builtin_prefetch(targets + block.targets[i + Block::kSlack - 1]);
      body(targets + block.targets[i], sources + block.sources[i]);
    }
    return;
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < size; ++i) body(targets + block.targets[i], sources + block.sources[i]);
}

template <typename Format, Reduction kOp>
void Apply(ElementType type, const Strip& strip, const Block& block) {
  using Wide = typename Format::Wide;
  using Stored = typename Format::Stored;
  const Format format(type);
  const auto step = [format](Wide* z, const Stored* u)
                        __attribute__((always_inline)) { *z = Step(kOp, *z, format.Widen(*u)); };
  if (strip.width == 1) return ForEachElement<Wide, Stored>(strip, block, step);
  const int64_t count = strip.columns.size();
  ForEachRow<Wide, Stored>(strip, strip.width, strip.columns, block, [&](Wide* z, const Stored* u) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) step(z + i, u + i);
  });
}

void Set(ElementType type, const Strip& strip, const Block& block) {
  const int64_t row_bytes = strip.width * type.width;
  const bool done = DispatchWidth(row_bytes, [&]<typename T>(T) {
    ForEachElement<T, T>(strip, block, [](T* z, const T* u) { std::memcpy(z, u, sizeof(T)); });
  });
  if (done) return;
  const Range bytes{strip.columns.begin * type.width, strip.columns.end * type.width};
  ForEachRow<std::byte, std::byte>(strip, row_bytes, bytes, block,
                                   [&](auto* z, auto* u) { CopyBytes(z, u, bytes.size()); });
}

template <typename Format>
void Widen(ElementType type, const std::byte* from, std::byte* to, int64_t count) {
  const Format format(type);
  const auto* const stored = reinterpret_cast<const typename Format::Stored*>(from);
  auto* const wide = reinterpret_cast<typename Format::Wide*>(to);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) wide[i] = format.Widen(stored[i]);
}

template <typename Format>
void Narrow(ElementType type, const std::byte* from, std::byte* to, int64_t count) {
  const Format format(type);
  const auto* const wide = reinterpret_cast<const typename Format::Wide*>(from);
  auto* const stored = reinterpret_cast<typename Format::Stored*>(to);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) stored[i] = format.Narrow(wide[i]);
}

template <typename Wide>
void AverageRows(std::byte* sums, const int64_t* counts, int64_t rows, int64_t width) {
  Wide* row = reinterpret_cast<Wide*>(sums);
  for (int64_t i = 0; i < rows; ++i, row += width) {
    const int64_t count = counts[i];
    if (count <= 1) continue;
#pragma omp simd
    for (int64_t j = 0; j < width; ++j) row[j] = Average(row[j], count);
  }
}

template <typename Format, Reduction kOp>
Arithmetic Make(ElementType type) {
  using Wide = typename Format::Wide;
  constexpr bool kMean = kOp == Reduction::kMean;
  Arithmetic made{type, sizeof(Wide), Apply < Format, kMean ? Reduction::kAdd : kOp > };
  // Regrouped products could overflow, and the reverse forms would need even groups.
  if constexpr (!IsProduct(kOp) && kOp != Reduction::kReverseSubtract) {
    made.merge = Apply<Native<Wide>, Merging(kOp)>;
  }
  if constexpr (kMean || !std::is_same_v<Wide, typename Format::Stored>) {
    made.widen = Widen<Format>, made.narrow = Narrow<Format>;
  }
  if constexpr (kMean) made.average = AverageRows<Wide>;
  const Wide identity = Identity<Wide>(kOp);
  std::memcpy(made.identity.data(), &identity, sizeof(Wide));
  return made;
}

}  // namespace

Arithmetic ArithmeticFor(ElementType type, Reduction op) {
  if (op == Reduction::kSet) return {type, type.width, Set};
  Arithmetic found{};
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
