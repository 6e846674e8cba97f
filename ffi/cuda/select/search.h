// Radix select by a block. Elements are ordered by key and then by position, so ties are settled
// by the same passes as keys are, and the result does not depend on any order of execution.
#pragma once

#include "common/select.h"
#include "cuda/block.h"

namespace jaxmask {

// T is the signed integer of the elements' width.
template <typename T>
using KeyOf = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;

template <typename Body>
void DispatchElement(int width, Body body) {
  DispatchWidth(width, [&]<typename Unsigned>(Unsigned) { body(std::make_signed_t<Unsigned>{}); });
}

template <typename T>
struct Row {
  using Key = KeyOf<T>;

  __device__ Row(const Rows& rows, int64_t row)
      : item(row / rows.columns),
        column(row % rows.columns),
        stride(rows.columns),
        x(rows.x.Item<T>(item) + column),
        where(rows.where.empty() ? nullptr : rows.where.Item<uint8_t>(item) + column),
        codec(rows.codec) {}

  __device__ bool IsPresent(int64_t i) const { return where == nullptr || where[i * stride] != 0; }
  __device__ Key At(int64_t i) const { return codec.Encode(Key{x[i * stride]}); }

  // The block calls body(key, position) on each present element of the range.
  template <typename Body>
  __device__ void ForEach(Range range, Body body) const {
    const auto one = [&](int64_t i) {
      if (IsPresent(i)) body(At(i), i);
    };
    if (stride != 1) {
      for (int64_t i = range.begin + Thread(); i < range.end; i += kThreads) one(i);
      return;
    }
    constexpr int64_t kStep = 1 << 30;  // ForEachAligned counts in 32 bits
    for (int64_t first = range.begin; first < range.end; first += kStep) {
      ForEachAligned(
          x + first, min(kStep, range.end - first), Thread(), kThreads,
          [&](int i) { one(first + i); },
          [&](int i, const Vector<T>& vector) {
#pragma unroll
            for (int lane = 0; lane < Vector<T>::kSize; ++lane) {
              const int64_t position = first + i + lane;
              if (IsPresent(position)) body(codec.Encode(Key{vector.lanes[lane]}), position);
            }
          });
    }
  }

  int64_t item, column, stride;
  const T* x;
  const uint8_t* where;
  KeyCodec codec;
};

// What is known of one rank's answer.
struct Search {
  Interval keys, positions;
  int64_t rank;  // among the elements within both intervals; -1 if there is no answer

  template <typename T>
  __device__ static Search Start(int64_t rank, int64_t length) {
    return {{kMinKey<T>, kMaxKey<T>}, {0, length - 1}, rank};
  }

  __device__ bool HasKey() const { return keys.low == keys.high; }

  __device__ bool IsDone(bool needs_position) const {
    return rank < 0 || (HasKey() && (positions.low == positions.high || !needs_position));
  }

  __device__ bool IsDone(const SelectProblem& p) const {
    return IsDone(p.leading || p.NeedsPosition(keys.low));
  }
};

struct Histogram {
  unsigned counts[Interval::kBuckets];
};

// The block counts the next digit of the candidates that `for_each` visits.
template <typename ForEach>
__device__ Histogram& CountDigits(Search search, ForEach for_each) {
  Histogram& histogram = Shared<Histogram>();
  for (int i = Thread(); i < Interval::kBuckets; i += kThreads) histogram.counts[i] = 0;
  __syncthreads();
  const bool by_position = search.HasKey();
  const Interval open = by_position ? search.positions : search.keys;
  const int shift = open.Shift();
  // A run of one digit makes one atomic, or ties would all contend for a single counter.
  int current = 0;
  unsigned run = 0;
  for_each([&](int64_t key, int64_t position) {
    if (!search.keys.Contains(key) || !search.positions.Contains(position)) return;
    const int bucket = Distance(open.low, by_position ? position : key) >> shift;
    if (bucket != current && run > 0) atomicAdd(&histogram.counts[current], run), run = 0;
    current = bucket;
    ++run;
  });
  if (run > 0) atomicAdd(&histogram.counts[current], run);
  __syncthreads();
  return histogram;
}

// The block narrows a search to the bucket that holds its rank. Every thread gets the result.
template <typename Count>
__device__ Search Narrow(Search search, const Count* counts) {
  constexpr int kOwn = Interval::kBuckets / kThreads;
  struct Choice {
    int bucket;
    int64_t rank;
  };
  Choice& choice = Shared<Choice>();
  const Count* own = counts + Thread() * kOwn;
  Count sum = 0;
  for (int i = 0; i < kOwn; ++i) sum += own[i];
  const Prefix<Count> prefix = BlockPrefixSum(sum);
  if (search.rank >= static_cast<int64_t>(prefix.total)) return {search.keys, search.positions, -1};
  int64_t rank = search.rank - static_cast<int64_t>(prefix.before);
  if (rank >= 0 && rank < static_cast<int64_t>(sum)) {
    int i = 0;
    while (rank >= static_cast<int64_t>(own[i])) rank -= own[i++];
    choice = {Thread() * kOwn + i, rank};
  }
  __syncthreads();
  if (search.HasKey()) return {search.keys, search.positions.Bucket(choice.bucket), choice.rank};
  return {search.keys.Bucket(choice.bucket), search.positions, choice.rank};
}

// Where a search's answer goes: to the result or, for top-k, to the row's cut.
struct Answers {
  struct Cut {
    int64_t key, position;  // of the last leading element
  };

  SelectProblem p;
  Cut* cuts;

  JAXMASK_INLINE int64_t slots() const { return cuts != nullptr ? 1 : p.slots; }

  __device__ int64_t Rank(int64_t item, int64_t slot, int64_t column) const {
    return cuts != nullptr ? p.slots - 1 : p.Rank(item, slot, column);
  }

  // `first_nan` is the row's length if there is none.
  __device__ void Give(int64_t item, int64_t slot, int64_t column, int64_t key, int64_t position,
                       bool found, int64_t first_nan) const {
    if (cuts != nullptr) {
      cuts[item * p.rows.columns + column] = {key, position};
    } else if (!found) {
      p.AnswerMissing(item, slot, column);
    } else if (p.propagate_nan && first_nan < p.rows.length) {
      p.Answer(item, slot, column, p.rows.codec.nan_key(), first_nan);
    } else {
      p.Answer(item, slot, column, key, position);
    }
  }
};

}  // namespace jaxmask
