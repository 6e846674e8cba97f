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

// A row of up to this many classes would leave most of a vector, or most of the pipeline, idle.
constexpr int64_t kFewClasses = 32;

// The same with one row in each lane. Their logits must be adjacent in memory.
template <typename Format>
void RunShortRows(const CrossEntropyProblem& problem, const Format format, Range rows) {
  using Stored = typename Format::Stored;
  using T = typename Format::Wide;
  using V = simd::Vec<T>;
  using Word = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr int kLanes = simd::kLanes<T>;
  const CrossEntropyProblem p = problem;
  const int64_t classes = p.classes;
  T flat[(kFewClasses + 1) * kLanes] = {};
  V lines[kFewClasses] = {};
  Word *const flat_words = reinterpret_cast<Word*>(flat), *const line_words =
                                                              reinterpret_cast<Word*>(lines);
  for (int64_t row = rows.begin; row < rows.end; row += kLanes) {
    const int64_t count = std::min<int64_t>(kLanes, rows.end - row);
    const Stored* const stored = p.logits.Item<Stored>(row);
    Stored* const out = p.out.Item<Stored>(row);
#pragma omp simd
    for (int64_t i = 0; i < count * classes; ++i) flat[i] = format.Widen(stored[i]);
    for (int64_t j = 0; j < classes; j += kLanes) {
      simd::TransposeSquare(flat_words + j, classes, line_words + j * kLanes, kLanes, classes - j);
    }
    T labels[kLanes] = {}, weights[kLanes] = {};
    for (int i = 0; i < count; ++i) labels[i] = p.Label(row + i);

    V greatest = lines[0], sum{};
    for (int64_t j = 1; j < classes; ++j) greatest = simd::Max(greatest, lines[j]);
    for (int64_t j = 0; j < classes; ++j) sum += lines[j] = Exp<T>(lines[j] - greatest);
    if (p.weights.empty()) {
      for (int i = 0; i < count; ++i) {
        const int label = labels[i];
        out[i] = format.Narrow(
            label < 0 ? 0 : std::log(sum[i]) + (greatest[i] - flat[i * classes + label]));
      }
      continue;
    }

    for (int i = 0; i < count; ++i) weights[i] = format.Widen(*p.weights.Item<Stored>(row + i));
    const V label = simd::Load(labels), scale = simd::Load(weights) / sum;
    for (int64_t j = 0; j < classes; ++j) {
      lines[j] = label < 0 ? V{} : (label == T(j) ? lines[j] - sum : lines[j]) * scale;
    }
    // Backward, since a row's last vector runs on into the next row.
    for (int64_t j = (classes - 1) / kLanes * kLanes; j >= 0; j -= kLanes) {
      simd::TransposeSquare(line_words + j * kLanes, kLanes, flat_words + j, classes, kLanes);
    }
#pragma omp simd
    for (int64_t i = 0; i < count * classes; ++i) out[i] = format.Narrow(flat[i]);
  }
}

}  // namespace

void CrossEntropy(const CrossEntropyProblem& p, Device& device) {
  PreferHugePages(p.out);
  const bool is_short = p.classes > 0 && p.classes <= kFewClasses;
  DispatchFloat(p.type, [&](auto format) {
    device.ParallelRanges(p.rows, 4 * p.classes + (is_short ? 64 : 256), [&](Range rows) {
      if (!is_short) return RunRows(p, format, rows);
      const int64_t run = p.logits.items == p.rows ? rows.size() : 1;
      for (int64_t row = rows.begin; row < rows.end; row += run)
        RunShortRows(p, format, {row, row + run});
    });
  });
}

}  // namespace jaxmask
