// The steps that long_rows.h describes, in their order.
#pragma once

#include "cuda/select/long_state.h"

namespace jaxmask {

// A miss keeps a whole batch waiting for one block, so brackets are wider than on a CPU.
inline constexpr float kDeviations = 4.5f;

// The block writes the tags of a sample.
template <typename Word>
__device__ __forceinline__ void DrawSample(const Row<Word>& row, int size, TagOf<Word>* tags) {
  constexpr int kInFlight = 8;
  const int64_t columns = row.rows.columns;
  for (int first = Thread(); first < size; first += kInFlight * kThreads) {
    Word keys[kInFlight], positions[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      positions[i] = SamplePosition(min(first + i * kThreads, size - 1), size, row.rows.length);
    }
    row.WithElements([&](const auto* x) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) keys[i] = x[positions[i] * columns];
    });
    row.Encode(keys);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads >= size) break;
      const bool is_absent = !row.rows.where.empty() && row.Where()[positions[i] * columns] == 0;
      tags[first + i * kThreads] = is_absent ? kNoTag<Word> : row.MakeTag(keys[i], positions[i]);
    }
  }
  __syncthreads();
}

// Also clears the state.
template <typename Word>
__global__ void __launch_bounds__(kThreads, kRoomyBlocks) BracketKernel(LongRows<Word> job) {
  const Searcher<Word, BlockTeam> searcher;
  const int64_t length = job.p.rows.length;
  for (int64_t index = blockIdx.x; index < job.searches(); index += gridDim.x) {
    const Row<Word> row = job.RowOf(index);
    const int slot = index % job.slots;
    const int64_t rank = job.Rank(row, slot);
    int owner = slot;
    while (owner > 0 && Distance(job.Rank(row, owner - 1), job.Rank(row, owner)) <= 1) --owner;

    TagOf<Word> low = 0, high = row.GreatestTag();
    if (owner == slot) {
      const int size = job.SamplesFor(rank);
      // The candidates' room is still free, and larger.
      const Remainder<Word> sample{row, job.candidates + index * job.capacity, size};
      DrawSample(row, size, job.candidates + index * job.capacity);
      const Range ranks = Bracket(max(rank, int64_t{0}), size, length, kDeviations);
#pragma unroll 1
      for (int is_low = 0; is_low < 2; ++is_low) {
        if (is_low ? ranks.begin < 0 || job.p.leading : ranks.end >= size) continue;
        const Search<Word> search{0, high, Word(size), Word(is_low ? ranks.begin : ranks.end)};
        const auto found = searcher.Find(sample, search, false, [](int, TagOf<Word>) {});
        if (found <= high) is_low ? low = found : high = found;
      }
    }
    if (Thread() == 0) {
      SearchState<Word>& state = job.states[index];
      state.below.value = state.inside.value = 0;
      state.low = low, state.high = high, state.owner = owner;
      state.first_nan = length, state.is_sifted = false;
    }
    if (job.sieves == nullptr) continue;
    Sieve<Word>& sieve = job.sieves[index];
    for (int i = Thread(); i < searcher.kBuckets; i += kThreads) sieve.histogram[i] = 0;
    if (Thread() == 0) sieve.listed = sieve.blocks_done = 0;
  }
}

template <typename Word>
__global__ void __launch_bounds__(kThreads, kRowTileBlocks)
    CollectKernel(LongRows<Word> job, unsigned tiles) {
  struct Room {
    int64_t start;
  };
  Room& room = Shared<Room>();
  for (unsigned work = blockIdx.x; work < job.rows * tiles; work += gridDim.x) {
    // Adjacent blocks take adjacent rows, which share memory sectors if they are columns.
    const unsigned first_search = work % job.rows * job.slots;
    const Row<Word> row(job.p.rows, job.first_row + work % job.rows);
    const RowTile<Word> tile(row, int64_t{work / job.rows} * RowTile<Word>::kLength);
    if (job.p.propagate_nan) {
      const Counter own = tile.FirstNan();
      Counter& first = job.states[first_search].first_nan;
      if (own < Counter(row.rows.length) && own < Peek(first)) atomicMin(&first, own);
    }
    for (int slot = 0; slot < job.slots; ++slot) {
      SearchState<Word>& state = job.states[first_search + slot];
      const TagOf<Word> low = state.low, high = state.high;
      if (state.owner != slot) continue;
      const unsigned below = low == 0 ? 0 : tile.AtMost(low - 1);
      const unsigned inside = tile.AtMost(high) & ~below;
      // Two sums in one.
      const Prefix<int> prefix = BlockPrefixSum<int>(__popc(below) << 16 | __popc(inside));
      const int count = prefix.total & 0xffff;
      if (Thread() == 0) {
        if (prefix.total >> 16 != 0) atomicAdd(&state.below.value, Counter(prefix.total >> 16));
        room.start = count == 0 ? 0 : atomicAdd(&state.inside.value, Counter(count));
      }
      __syncthreads();
      if (inside == 0 || room.start + count > job.capacity) continue;
      TagOf<Word>* out = job.candidates + (first_search + slot) * job.capacity + room.start +
                         (prefix.before & 0xffff);
      // The few are read again from the cache, since registers cannot be indexed.
      row.WithElements([&](const auto* x) {
        tile.ForEachPosition(inside, [&](Word position) {
          Word key[] = {Word(x[position * row.rows.columns])};
          row.Encode(key);
          *out++ = row.MakeTag(key[0], position);
        });
      });
    }
  }
}

// One step: a radix pass or, once few enough tags are left, their move to the shortlist. The block
// that ends last draws the conclusion.
template <typename Word>
__global__ void __launch_bounds__(kThreads, kRoomyBlocks)
    SiftKernel(LongRows<Word> job, int64_t shares) {
  struct Turn {
    bool is_last;
  };
  Turn& turn = Shared<Turn>();
  const Searcher<Word, BlockTeam> searcher;
  for (int64_t work = blockIdx.x; work < job.searches() * shares; work += gridDim.x) {
    const int64_t index = work / shares;
    const Row<Word> row = job.RowOf(index);
    Progress<Word> progress = job.ProgressOf(row, index);
    if (progress.size <= kShortlist) continue;
    Sieve<Word>& sieve = job.sieves[index];
    const Remainder<Word> source{row, progress.tags, progress.size, work % shares, shares};
    Search<Word> kept = progress.search;
    if (job.p.leading) kept = {0, kept.high, Word(kept.count + job.p.slots - 1 - kept.rank), 0};
    const bool lists = kept.count <= kShortlist;
    if (lists) {
      source.ForEach([&](TagOf<Word> tag) {
        if (kept.Contains(tag)) sieve.shortlist[atomicAdd(&sieve.listed, 1u)] = tag;
      });
    } else {
      const unsigned* const counts = searcher.CountDigits(source, progress.search);
      for (int i = Thread(); i < searcher.kBuckets; i += kThreads) {
        if (counts[i] != 0) atomicAdd(&sieve.histogram[i], Counter{counts[i]});
      }
    }
    __threadfence();
    __syncthreads();
    if (Thread() == 0) turn.is_last = atomicAdd(&sieve.blocks_done, 1u) == shares - 1;
    __syncthreads();
    if (!turn.is_last) continue;
    __threadfence();
    if (lists) {
      progress.tags = sieve.shortlist, progress.size = kept.count;
    } else {
      const volatile Counter* const histogram = sieve.histogram;
      progress.search = searcher.Narrow(progress.search, histogram);
      if (progress.search.count == 0) progress.size = 0;
      for (int i = Thread(); i < searcher.kBuckets; i += kThreads) sieve.histogram[i] = 0;
    }
    if (Thread() == 0) {
      sieve.blocks_done = 0;
      job.states[index].progress = progress, job.states[index].is_sifted = true;
    }
  }
}

template <typename Word>
__global__ void __launch_bounds__(kThreads, kRoomyBlocks) FinishKernel(LongRows<Word> job) {
  const Searcher<Word, BlockTeam> searcher;
  for (int64_t index = blockIdx.x; index < job.searches(); index += gridDim.x) {
    const int slot = index % job.slots;
    const Row<Word> row = job.RowOf(index);
    auto [search, tags, size] = job.ProgressOf(row, index);
    if (job.p.leading) search.low = 0, search.count = size;
    searcher.Answer(job.p, row, Remainder<Word>{row, tags, size}, search, job.first_slot + slot,
                    job.states[index - slot].first_nan);
  }
}

}  // namespace jaxmask
