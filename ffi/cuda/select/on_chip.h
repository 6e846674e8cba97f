// Rows that fit in the registers of a thread, a warp or a block. Each is read once for all ranks.
#pragma once

#include "cuda/select/search.h"

namespace jaxmask {

// A thread ranks its row by comparing all pairs. Adjacent columns coalesce.
template <typename Word, int kItems>
__global__ void __launch_bounds__(kThreads, BlocksHolding(kItems * (sizeof(Word) + 4)))
    ThreadSelectKernel(SelectProblem p) {
  constexpr Word kGreatest = ~Word{0};
  for (int64_t index = GridThread(); index < p.rows.count(); index += GridThreads()) {
    const Row<Word> row(p.rows, index);
    Tile<Word, ThreadTeam, kItems> tile(row, 0);
    const Word first_nan = p.propagate_nan ? tile.FirstNan() : p.rows.length;
    int ranks[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const unsigned absent = ~tile.present;
      // Absent elements take the greatest key, and must not precede a present one that has it.
      if (absent >> i & 1) tile.keys[i] = kGreatest;
      ranks[i] = absent >> i & 1             ? kItems
                 : tile.keys[i] == kGreatest ? -__popc(absent & ((1u << i) - 1))
                                             : 0;
#pragma unroll
      for (int j = 0; j < kItems; ++j) {
        if (j < i) tile.keys[j] <= tile.keys[i] ? ++ranks[i] : ++ranks[j];
      }
    }
    for (int64_t slot = 0; slot < p.slots; ++slot) {
      const int rank = p.Rank(row.item, slot, row.column);
      TagOf<Word> tag = kNoTag<Word>;
      tile.ForEachItem([&](int i, TagOf<Word> own) { tag = ranks[i] == rank ? own : tag; });
      Give(p, row, slot, tag, first_nan);
    }
  }
}

template <typename Word, typename Team, int kItems>
__global__ void __launch_bounds__(kThreads,
                                  BlocksHolding((kItems + 4) * (sizeof(Word) == 4 ? 6 : 16)))
    TeamSelectKernel(SelectProblem p) {
  struct FirstNan {
    unsigned position;
  };
  unsigned& shared_nan = Team::template Own<FirstNan>().position;
  const Searcher<Word, Team> searcher;
  for (int64_t index = Team::InGrid(); index < p.rows.count(); index += Team::PerGrid()) {
    const Row<Word> row(p.rows, index);
    const Tile<Word, Team, kItems> tile(row, 0);
    unsigned first_nan = p.rows.length;
    if (p.propagate_nan) {
      if (Team::Member() == 0) shared_nan = first_nan;
      Team::Sync();
      if (const unsigned own = tile.FirstNan(); own < first_nan) atomicMin(&shared_nan, own);
      Team::Sync();
      first_nan = shared_nan;
      Team::Sync();
    }
    for (int64_t slot = 0; slot < Searches(p); ++slot) {
      searcher.Answer(p, row, tile, WholeRow(row, RankOf(p, row, slot)), slot, first_nan);
    }
  }
}

// Takes the fewest of these items for each member that hold a row. False if none do.
template <typename Word, typename Team, int kItems, int... kMoreItems>
bool SelectOnChip(const SelectProblem& p, Device& device) {
  if (p.rows.length > Team::kSize * kItems) {
    if constexpr (sizeof...(kMoreItems) > 0)
      return SelectOnChip<Word, Team, kMoreItems...>(p, device);
    return false;
  }
  const int64_t blocks = CeilDiv(p.rows.count(), Team::kPerBlock);
  if constexpr (Team::kSize == 1) {
    Launch(device, ThreadSelectKernel<Word, kItems>, blocks, p);
  } else {
    Launch(device, TeamSelectKernel<Word, Team, kItems>, blocks, p);
  }
  return true;
}

}  // namespace jaxmask
