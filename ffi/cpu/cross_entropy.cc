// The loss and its gradient, a row at a time. Memory sees one read of the logits and one write of
// the result; the passes in between run in the cache.
#include "common/cross_entropy.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "cpu/device.h"
#include "cpu/memory.h"
#include "cpu/simd.h"

namespace jaxmask {
namespace {

// e^x for x <= 0 or NaN, as 2^n times a Taylor series in what is left. Subnormal results are zero.
template <typename T>
JAXMASK_INLINE simd::Vec<T> Exp(simd::Vec<T> x) {
  using V = simd::Vec<T>;
  using Limits = std::numeric_limits<T>;
  using Bits = simd::Vec<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
  constexpr int kDegree = sizeof(T) == 4 ? 6 : 13, kMantissa = Limits::digits - 1;
  // Adding this leaves the nearest integer's biased exponent in the low bits.
  constexpr T kRounder = T(uint64_t{3} << (kMantissa - 1)) + (Limits::max_exponent - 1);
  // ln 2 in two parts, so that n times the first is exact.
  constexpr T kHigh = 0.693145751953125, kLow = 1.42860682030941723212e-6;
  constexpr auto kInverseFactorials = [] {
    std::array<T, kDegree + 1> terms{1};
    for (int i = 1; i <= kDegree; ++i) terms[i] = terms[i - 1] / i;
    return terms;
  }();

  const V rounded = x * std::numbers::log2e_v<T> + kRounder, n = rounded - kRounder;
  const V r = x - n * kHigh - n * kLow;
  V series = simd::Splat(kInverseFactorials[kDegree]);
#pragma GCC unroll 16
  for (int i = kDegree - 1; i >= 0; --i) series = series * r + kInverseFactorials[i];
  return n < Limits::min_exponent ? V{} : series * V(Bits(rounded) << kMantissa);
}

// Calls body(i, vector) on a row. Lanes past its end hold -inf.
template <typename T, typename Body>
JAXMASK_INLINE void ForEachPadded(const T* row, int64_t count, Body body) {
  constexpr int kLanes = simd::kLanes<T>;
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) body(i, simd::Load(row + i));
  if (i == count) return;
  const auto padding = simd::Splat(-std::numeric_limits<T>::infinity());
  body(i, simd::Iota<T>() < T(count - i) ? simd::LoadFirst(row + i, count - i) : padding);
}

template <typename T>
struct Normalizer {
  T greatest, sum;  // of e^(logit - greatest)
};

// Keeps the terms of the sum in `terms`, and prefetches as many bytes of `next` as it reads.
template <typename T>
JAXMASK_INLINE Normalizer<T> Normalize(const T* row, int64_t count, T* terms, const void* next,
                                       int next_width) {
  using V = simd::Vec<T>;
  V most = simd::Splat(-std::numeric_limits<T>::infinity());
  ForEachPadded(row, count, [&](int64_t, V v) { most = simd::Max(most, v); });
  const T greatest = simd::Reduce(most, [](auto a, auto b) { return simd::Max(a, b); });
  // In two levels, or a long row's small terms would be rounded away.
  constexpr int64_t kBlock = 256 * simd::kLanes<T>;
  V total{};
  for (int64_t first = 0; first < count; first += kBlock) {
    V sums{};
    ForEachPadded(row + first, std::min(kBlock, count - first), [&](int64_t i, V v) {
      PrefetchAt(next, (first + i) * next_width);
      const V term = Exp<T>(v - greatest);
      if (terms != nullptr) simd::Store(terms + first + i, term);
      sums += term;
    });
    total += sums;
  }
  return {greatest, simd::Reduce(total, std::plus{})};
}

template <typename Format>
void RunRows(const CrossEntropyProblem& problem, const Format format, Range rows) {
  using Stored = typename Format::Stored;
  using T = typename Format::Wide;
  const CrossEntropyProblem p = problem;  // a copy stays in registers across the stores
  const int64_t classes = p.classes;
  const bool is_gradient = !p.weights.empty();
  Scratch<T> scratch;
  T* const buffer = scratch.Reserve(is_gradient || sizeof(Stored) < sizeof(T) ? classes : 0);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t label = p.Label(row);
    const Stored* const stored = p.logits.Item<Stored>(row);
    Stored* const out = p.out.Item<Stored>(row);
    if (label < 0) {
      std::memset(out, 0, p.out.item_bytes);
      continue;
    }
    const T* logits = reinterpret_cast<const T*>(stored);
    if constexpr (sizeof(Stored) < sizeof(T)) {
#pragma omp simd
      for (int64_t i = 0; i < classes; ++i) buffer[i] = format.Widen(stored[i]);
      logits = buffer;
    }
    const auto [greatest, sum] = Normalize(logits, classes, is_gradient ? buffer : nullptr,
                                           stored + classes, sizeof(Stored));
    if (!is_gradient) {
      *out = format.Narrow(std::log(sum) + (greatest - logits[label]));
      continue;
    }
    const T weight = format.Widen(*p.weights.Item<Stored>(row)), scale = weight / sum;
    if constexpr (sizeof(Stored) < sizeof(T)) {
#pragma omp simd
      for (int64_t i = 0; i < classes; ++i) out[i] = format.Narrow(buffer[i] * scale);
    } else {
      for (int64_t i = 0; i < classes; i += simd::kLanes<T>) {
        simd::StoreFirst(out + i, simd::Load(buffer + i) * scale, classes - i);
      }
    }
    out[label] = format.Narrow((buffer[label] - sum) * scale);
  }
}

}  // namespace

void CrossEntropy(const CrossEntropyProblem& p, Device& device) {
  PreferHugePages(p.out);
  DispatchFloat(p.type, [&](auto format) {
    device.ParallelRanges(p.rows, 4 * p.classes + 256,
                          [&](Range rows) { RunRows(p, format, rows); });
  });
}

}  // namespace jaxmask
