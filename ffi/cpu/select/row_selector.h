// Answers the ranks of one row at a time, keeping its scratch from row to row.
#pragma once

#include "cpu/select/answers.h"
#include "cpu/select/long_row.h"
#include "cpu/select/positions.h"

namespace jaxmask {

// Rows longer than this are sampled instead of copied. Below it, a copy stays in cache and the
// band would be a large share of the row.
inline constexpr int64_t kLongRow = 16384;

template <typename Key>
class RowSelector {
 public:
  // `device` runs the passes over a long row.
  RowSelector(const SelectProblem& problem, const Device& device) : p_(problem), device_(device) {}

  void Run(const Row<Key>& row, int64_t item) {
    p_.leading ? AnswerLeading(row, item) : AnswerRanks(row, item);
  }

 private:
  // With a rank for every this many elements, sorting the row beats sorting the ranks.
  static constexpr int64_t kDenseRanks = 32;

  struct Element {
    Key key;
    int64_t position;
  };

  // Writes the least key of each chunk, whose length is a power of two.
  struct ChunkMinima {
    Key* out;
    int64_t last_in_chunk, last;
    simd::Vec<Key> least = simd::Splat(kMaxKey<Key>);

    JAXMASK_INLINE void operator()(int64_t i, simd::Vec<Key> keys, simd::Bits valid) {
      constexpr int kLanes = simd::kLanes<Key>;
      if (valid != simd::FirstBits(kLanes)) {
        keys = simd::Iota<Key>() < static_cast<Key>(std::popcount(valid)) ? keys : least;
      }
      least = simd::Min(least, keys);
      if (i + kLanes <= std::min(i | last_in_chunk, last)) return;
      *out++ = simd::ReduceMin(std::exchange(least, simd::Splat(kMaxKey<Key>)));
    }
  };

  void AnswerRanks(const Row<Key>& row, int64_t item) {
    targets_.clear();
    const bool dense = p_.slots > std::max(row.length / kDenseRanks, kDenseRanks);
    const bool has_nan = dense ? ListBySorting(row, item) : ListBySelecting(row, item);
    if (has_nan && p_.propagate_nan) {
      const Key nan = static_cast<Key>(p_.rows.codec.nan_key());
      const int64_t position = positions::Scan(row, {0, row.length}, nan, 0);
      for (Target<Key>& target : targets_) target.key = nan, target.position = position;
    } else {
      const auto plain =
          std::ranges::partition(targets_, [&](auto& t) { return p_.NeedsPosition(t.key); });
      FindPositions(row, SortedByRank({targets_.begin(), plain.begin()}), device_);
    }
    for (const Target<Key>& t : targets_) p_.Answer(item, t.slot, row.column, t.key, t.position);
  }

  // Answers a rank that is out of range, and otherwise calls body(rank).
  template <typename Body>
  void WithRank(int64_t item, int64_t slot, int64_t column, Body body) const {
    const int64_t rank = p_.Rank(item, slot, column);
    rank < 0 ? p_.AnswerMissing(item, slot, column) : body(rank);
  }

  // Both leave in targets_ the ranks that they did not answer, with their keys. They return whether
  // those have a NaN in their row.
  bool ListBySelecting(const Row<Key>& row, int64_t item) {
    for (int64_t slot = 0; slot < p_.slots; ++slot) {
      WithRank(item, slot, row.column, [&](int64_t rank) { targets_.push_back({rank, slot}); });
    }
    return !targets_.empty() && FindKeys(row, SortedByRank(targets_));
  }

  bool ListBySorting(const Row<Key>& row, int64_t item) {
    const bool has_nan = row.Read({0, row.length}, keys_.Reserve(row.length));
    Key* const sorted = sorted_.Reserve(row.length);
    Quicksort(keys_.data(), spare_.Reserve(row.length), row.length, sorted, p_.worst_case);
    const auto list = [&](int64_t slot) {
      WithRank(item, slot, row.column, [&](int64_t rank) {
        targets_.push_back({rank, slot, sorted[rank], FirstEqual(sorted, rank)});
      });
    };
    if (!p_.indices.empty() || (has_nan && p_.propagate_nan)) {
      for (int64_t slot = 0; slot < p_.slots; ++slot) list(slot);
      return has_nan;
    }
    const SelectProblem p = p_;  // which no store can change, so it stays in registers
    const int64_t column = row.column;
    const Integers ranks(p.ranks, item);
    constexpr int kRun = 8 * sizeof(simd::Bits);
    for (int64_t first = 0; first < p.slots; first += kRun) {
      std::array<Key, kRun> keys{};
      simd::Bits special = 0;
      const int64_t count = std::min<int64_t>(p.slots - first, kRun);
      for (int i = 0; i < count; ++i) {
        const int64_t rank = p.Rank(ranks, first + i, column);
        keys[i] = sorted[std::max<int64_t>(rank, 0)];
        if (rank < 0 || p.rows.codec.IsAmbiguous(keys[i])) [[unlikely]]
          special |= simd::Bits{1} << i;
      }
      AnswerRun{p.Place(item, first, column), p.rows.columns, count}.StoreValues(p, keys);
      simd::ForEachBit(special, [&](int i) { list(first + i); });
    }
    return has_nan;
  }

  static std::span<Target<Key>> SortedByRank(std::span<Target<Key>> targets) {
    if (!std::ranges::is_sorted(targets, {}, &Target<Key>::rank)) {
      std::ranges::sort(targets, {}, &Target<Key>::rank);
    }
    return targets;
  }

  // Returns whether the row has a NaN.
  bool FindKeys(const Row<Key>& row, std::span<Target<Key>> targets) {
    if (row.length > kLongRow) {
      if (const auto has_nan = long_row_.Find(row, targets, p_.worst_case, device_))
        return *has_nan;
    }
    const bool has_nan = row.Read({0, row.length}, keys_.Reserve(row.length));
    Quickselect(keys_.data(), spare_.Reserve(row.length), row.length, 0, targets, p_.worst_case);
    return has_nan;
  }

  void AnswerLeading(const Row<Key>& row, int64_t item) {
    const int64_t k = p_.slots;
    // Balances the number of chunks against the size of the k that are read again.
    const int64_t chunk =
        Clamp(std::bit_floor(static_cast<uint64_t>(std::sqrt(row.length / k))), 64, kBlockKeys);
    row.length >= 4 * k* chunk ? FindLeadingByChunks(row, k, chunk) : FindLeading(row, k);
    SortLeading(row.length);
    for (int64_t slot = 0; slot < k; ++slot) {
      p_.Answer(item, slot, row.column, leading_[slot].key, leading_[slot].position);
    }
  }

  // Leaves the first k elements by rank in leading_, ordered by position.
  void FindLeading(const Row<Key>& row, int64_t k) {
    Target<Key> cut{k - 1, 0};
    FindKeys(row, {&cut, 1});
    int64_t ties = k - cut.below;
    leading_.resize(k);
    Element* next = leading_.data();
    row.ForEachBlock({0, row.length}, [&](int64_t first, const Key* keys, int64_t count) {
      const auto cuts = simd::Splat(cut.key);
      // Listed first, since a branch for each vector would often be mispredicted.
      Key listed[kBlockKeys + simd::kLanes<Key>];
      int64_t size = 0;
      simd::ForEachVector(keys, count, [&](int64_t i, auto v, simd::Bits valid) {
        const simd::Bits chosen =
            (ties > 0 ? ~simd::LessBits(cuts, v) : simd::LessBits(v, cuts)) & valid;
        simd::CompressStore(listed + size, simd::Iota<Key>() + static_cast<Key>(i), chosen);
        size += std::popcount(chosen);
      });
      for (const Key i : std::span(listed, size)) {
        if (keys[i] != cut.key || ties-- > 0) *next++ = {keys[i], first + i};
      }
      return next != leading_.data() + k;
    });
  }

  // The first k elements lie in the k chunks whose minima rank first, so one pass that only takes
  // minima rules out the rest, however the data is ordered.
  void FindLeadingByChunks(const Row<Key>& row, int64_t k, int64_t chunk) {
    const int64_t chunks = CeilDiv(row.length, chunk);
    Key* const minima = sorted_.Reserve(std::max(chunks, k * chunk));
    device_.ParallelRanges(chunks, chunk * sizeof(Key), [&](Range range) {
      const Range part{range.begin * chunk, std::min(row.length, range.end * chunk)};
      ChunkMinima take{minima + range.begin, chunk - 1, part.end - 1};
      row.ForEachVector(part, take);
    });
    FindLeading({row.reader, row.column, chunks, minima}, k);

    best_chunks_.swap(leading_);
    Key* const candidates = minima;
    int64_t count = 0;
    for (const Element& best : best_chunks_) {
      const Range part{best.position * chunk, std::min(row.length, (best.position + 1) * chunk)};
      row.Read(part, candidates + count);
      count += part.size();
    }
    FindLeading({row.reader, row.column, count, candidates}, k);
    for (Element& element : leading_) {
      element.position =
          best_chunks_[element.position / chunk].position * chunk + element.position % chunk;
    }
  }

  void SortLeading(int64_t length) {
    const int64_t k = leading_.size();
    if (sizeof(Key) == 8 || length >> 32 != 0) {
      std::ranges::sort(leading_, {}, [](auto& e) { return std::pair(e.key, e.position); });
      return;
    }
    // A key and its position fit one integer, which the vector sort can take.
    const int64_t stride = k + simd::kLanes<int64_t>;
    int64_t *packed = packed_.Reserve(3 * stride), *sorted = packed + 2 * stride;
    for (int64_t i = 0; i < k; ++i)
      packed[i] = int64_t{leading_[i].key} << 32 | leading_[i].position;
    Quicksort(packed, packed + stride, k, sorted, p_.worst_case);
    for (int64_t i = 0; i < k; ++i)
      leading_[i] = {static_cast<Key>(sorted[i] >> 32), sorted[i] & 0xffffffff};
  }

  const SelectProblem& p_;
  const Device& device_;
  LongRow<Key> long_row_;
  std::vector<Target<Key>> targets_;
  std::vector<Element> leading_, best_chunks_;
  Scratch<Key> keys_, spare_, sorted_;
  Scratch<int64_t> packed_;
};

}  // namespace jaxmask
