// Radix select by a warp or a block. Passes narrow an interval of tags until few are left, and
// those are ranked by comparing all pairs. A source is anything with ForEach(body), which between
// the members visits each tag once.
#pragma once

#include <bit>

#include "cuda/select/row.h"

namespace jaxmask {

// What is known of one rank's answer.
template <typename Word>
struct Search {
  TagOf<Word> low, high;  // inclusive
  Word count;             // at least the number of tags between them
  Word rank;              // among those

  __device__ bool Contains(TagOf<Word> tag) const { return tag - low <= high - low; }
};

template <typename Word>
__device__ __forceinline__ Search<Word> WholeRow(const Row<Word>& row, int64_t rank) {
  return {0, row.GreatestTag(), Word(rank < 0 ? 0 : row.rows.length), Word(rank)};
}

// Top-k is one search, for its last rank.
JAXMASK_INLINE int64_t Searches(const SelectProblem& p) { return p.leading ? 1 : p.slots; }

template <typename Word>
__device__ __forceinline__ int64_t RankOf(const SelectProblem& p, const Row<Word>& row,
                                          int64_t slot) {
  return p.leading ? p.slots - 1 : p.Rank(row.item, slot, row.column);
}

// Writes one slot's result. `first_nan` is the row's length unless a NaN propagates.
template <typename Word>
__device__ __forceinline__ void Give(const SelectProblem& p, const Row<Word>& row, int64_t slot,
                                     TagOf<Word> tag, Word first_nan) {
  if (tag == kNoTag<Word>) return p.AnswerMissing(row.item, slot, row.column);
  const bool is_nan = first_nan < Word(p.rows.length);
  p.Answer(row.item, slot, row.column, is_nan ? p.rows.codec.nan_key() : row.Key(tag),
           is_nan ? first_nan : row.Position(tag));
}

// Every member of the team must make the same calls.
template <typename Word, typename Team>
class Searcher {
 public:
  using Tag = TagOf<Word>;

  // More buckets mean fewer passes, and a histogram that is slower to clear and scan.
  static constexpr int kOwnBuckets = 8, kBuckets = kOwnBuckets * Team::kSize;
  static constexpr int kDigitBits = std::countr_zero(unsigned{kBuckets});
  // Comparing all pairs of this many costs about as much as another pass.
  static constexpr int kFew = Team::kSize == kWarp ? 32 : Tuned(128, 16);
  // Leading elements that are put in order at once.
  static constexpr int kRound = 2 * Team::kSize;

  // Counts the next digit of the tags that the search still contains.
  template <typename Source>
  __device__ __forceinline__ const unsigned* CountDigits(const Source& source,
                                                         const Search<Word>& search) const {
#pragma unroll
    for (int i = 0; i < kOwnBuckets; ++i) shared_.counts[Team::Member() * kOwnBuckets + i] = 0;
    Team::Sync();
    const int shift = Shift(search);
    source.ForEach([&](Tag tag) {
      if (search.Contains(tag)) atomicAdd(&shared_.counts[int((tag - search.low) >> shift)], 1u);
    });
    Team::Sync();
    return shared_.counts;
  }

  // Narrows a search to the bucket that holds its rank. The count is 0 if none does.
  template <typename Count>
  __device__ __forceinline__ Search<Word> Narrow(const Search<Word>& search,
                                                 const Count* counts) const {
    Word own[kOwnBuckets], sum = 0;
#pragma unroll
    for (int i = 0; i < kOwnBuckets; ++i) sum += own[i] = counts[Team::Member() * kOwnBuckets + i];
    const Word before = Team::SumBefore(sum);
    if (search.rank >= before &&
        (search.rank - before < sum || Team::Member() == Team::kSize - 1)) {
      Choice choice{Team::Member() * kOwnBuckets, 0, search.rank - before};
#pragma unroll
      for (Word count : own) {
        if (choice.count == 0 && choice.rank >= count) {
          choice.rank -= count, ++choice.bucket;
        } else if (choice.count == 0) {
          choice.count = count;
        }
      }
      shared_.choice = choice;
    }
    Team::Sync();
    const Choice choice = shared_.choice;
    if (choice.count == 0) return {kNoTag<Word>, kNoTag<Word>, 0, 0};
    const int shift = Shift(search);
    const Tag low = search.low + (Tag(choice.bucket) << shift), span = (Tag{1} << shift) - 1;
    return {low, search.high - low < span ? search.high : low + span, choice.count, choice.rank};
  }

  // The tag of the search's rank, or kNoTag. With `leading`, the rank must be below kRound, and
  // some member calls each(rank, tag) for it and for every lower rank.
  template <typename Source, typename Each>
  __device__ __forceinline__ Tag Find(const Source& source, const Search<Word>& start, bool leading,
                                      Each each) const {
    Search<Word> search = start;
    while (search.count > kFew) search = Narrow(search, CountDigits(source, search));
    if (search.count == 0) return kNoTag<Word>;
    if (leading) search.low = start.low, search.rank = start.rank;

    Team::Sync();
    if (Team::Member() == 0) shared_.size = 0, shared_.found = kNoTag<Word>;
    Team::Sync();
    source.ForEach([&](Tag tag) {
      if (search.Contains(tag)) shared_.list[atomicAdd(&shared_.size, 1u)] = tag;
    });
    Team::Sync();
    const int size = shared_.size;
    for (int i = Team::Member(); i < size; i += Team::kSize) {
      const Tag own = shared_.list[i];
      unsigned rank = 0;
#pragma unroll 4
      for (int j = 0; j < size; ++j) rank += shared_.list[j] < own;
      if (rank == search.rank) shared_.found = own;
      if (leading && rank <= search.rank) each(rank, own);
    }
    Team::Sync();
    return shared_.found;
  }

  // Writes the result of one slot or, for top-k, of all.
  template <typename Source>
  __device__ __forceinline__ void Answer(const SelectProblem& p, const Row<Word>& row,
                                         const Source& source, Search<Word> search, int64_t slot,
                                         Word first_nan) const {
    for (;; slot += kRound) {
      if (p.leading) search.rank = min(p.slots - slot, int64_t{kRound}) - 1;
      const Tag last = Find(source, search, p.leading,
                            [&](int rank, Tag tag) { Give(p, row, slot + rank, tag, first_nan); });
      if (!p.leading && Team::Member() == 0) Give(p, row, slot, last, first_nan);
      if (!p.leading || slot + kRound >= p.slots) return;
      search.low = last + 1, search.count -= kRound;
    }
  }

 private:
  struct Choice {
    int bucket;
    Word count, rank;
  };

  struct Storage {
    alignas(kVectorBytes) unsigned counts[kBuckets];
    Tag list[kRound + kFew], found;
    unsigned size;
    Choice choice;
  };

  __device__ static int Shift(const Search<Word>& search) {
    return BitWidth((search.high - search.low) >> kDigitBits);
  }

  Storage& shared_ = Team::template Own<Storage>();
};

}  // namespace jaxmask
