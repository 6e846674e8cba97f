// What the kernels for long rows hand to each other in memory.
#pragma once

#include "cuda/select/search.h"

namespace jaxmask {

// Elements of a row that a thread holds at a time: the most that ptxas does not spill.
template <typename Word>
inline constexpr int kRowItems = Tuned(120 / sizeof(Word), 4);

template <typename Word>
using RowTile = Tile<Word, BlockTeam, kRowItems<Word>>;
inline constexpr int kRowTileBlocks = BlocksHolding(sizeof(RowTile<uint32_t>::keys));

// The most tags that sifting leaves to one block.
inline constexpr int64_t kShortlist = Tuned(4096, 200);

// A share of some tags in memory or, if there are none, of a row.
template <typename Word>
struct Remainder {
  template <typename Body>
  __device__ __forceinline__ void ForEach(Body body) const {
    if (tags == nullptr) {
      using Part = Tile<Word, BlockTeam, kRowItems<Word> / 2>;
      constexpr int64_t kLength = Part::kLength;
      for (int64_t i = share * kLength; i < row.rows.length; i += shares * kLength) {
        Part(row, i).ForEach(body);
      }
      return;
    }
    constexpr int kInFlight = 64 / sizeof(Word), kLength = kInFlight * kThreads;
    for (int64_t first = share * kLength + Thread(); first < size; first += shares * kLength) {
      TagOf<Word> own[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        own[i] = first + i * kThreads < size ? tags[first + i * kThreads] : kNoTag<Word>;
      }
#pragma unroll
      for (TagOf<Word> tag : own) body(tag);
    }
  }

  const Row<Word>& row;
  const TagOf<Word>* tags;
  int64_t size, share = 0, shares = 1;
};

// A search, and where the tags that it may contain are.
template <typename Word>
struct Progress {
  Search<Word> search;
  const TagOf<Word>* tags;  // null for the row
  int64_t size;
};

// On a cache line of its own, since every block adds to it.
struct BusyCounter {
  Counter value, padding[15];
};

template <typename Word>
struct SearchState {
  BusyCounter below, inside;  // of the bracket
  TagOf<Word> low, high;
  int owner;          // the slot whose bracket this one uses: neighbouring ranks share one
  Counter first_nan;  // kept by a row's first slot
  bool is_sifted;
  Progress<Word> progress;  // once it is
};

template <typename Word>
struct Sieve {
  Counter histogram[Searcher<Word, BlockTeam>::kBuckets];
  TagOf<Word> shortlist[kShortlist];
  unsigned listed, blocks_done;
};

// The searches that run at once. They are numbered by row, and then by slot.
template <typename Word>
struct LongRows {
  SelectProblem p;
  int64_t first_row, first_slot;
  unsigned rows;  // the room for candidates limits these, and their tiles too
  int slots, samples;
  int64_t capacity;  // candidates for each search
  SearchState<Word>* states;
  TagOf<Word>* candidates;
  Sieve<Word>* sieves;  // null if the candidates are few

  JAXMASK_INLINE int64_t searches() const { return rows * slots; }

  // Near either end of a row a bracket is narrow anyway.
  JAXMASK_INLINE int SamplesFor(int64_t rank) const {
    const int64_t margin = p.rows.length / 256;
    return rank < margin || rank > p.rows.length - margin ? samples / 4 : samples;
  }

  __device__ Row<Word> RowOf(int64_t search) const { return {p.rows, first_row + search / slots}; }

  __device__ int64_t Rank(const Row<Word>& row, int slot) const {
    return RankOf(p, row, first_slot + slot);
  }

  // At first a search is inside its bracket, if the rank turned out to be there.
  __device__ Progress<Word> ProgressOf(const Row<Word>& row, int64_t index) const {
    if (states[index].is_sifted) return states[index].progress;
    const int64_t owner = index - index % slots + states[index].owner;
    const SearchState<Word>& state = states[owner];
    const int64_t rank = Rank(row, index % slots);
    const int64_t below = state.below.value, inside = state.inside.value;
    if (rank < below || rank >= below + inside || inside > capacity || p.worst_case) {
      return {WholeRow(row, rank), nullptr, rank < 0 ? 0 : p.rows.length};
    }
    return {{state.low, state.high, Word(inside), Word(rank - below)},
            candidates + owner * capacity,
            inside};
  }
};

}  // namespace jaxmask
