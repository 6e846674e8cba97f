// Many blocks for each row. A sample brackets each rank, and one pass over the row counts what lies
// below the bracket and collects what lies inside. If that is much, all blocks sift it down to a
// shortlist. One block then finishes. Where the sample misled, the same steps run on the row
// itself. Every decision is made on the device.
#pragma once

#include "cuda/select/search.h"

namespace jaxmask {

// Elements of a row that a thread holds at a time: the most that ptxas does not spill.
template <typename Word>
inline constexpr int kRowItems = Tuned(120 / sizeof(Word), 4);

template <typename Word>
using RowTile = Tile<Word, BlockTeam, kRowItems<Word>>;
inline constexpr int kRowTileBlocks = BlocksHolding(sizeof(RowTile<uint32_t>::keys));

// A sample reads a whole memory sector, so a row gives one for this many elements, within limits.
inline constexpr int64_t kElementsPerSample = 64, kFewestSamples = 512, kMostSamples = 8192;
// A miss keeps a whole batch waiting for one block, so brackets are wider than on a CPU.
inline constexpr float kDeviations = 4.5f;

// One block finishes this many tags sooner than more kernels could be launched.
inline constexpr int64_t kBlockTags = Tuned(32768, 2500);
inline constexpr int64_t kShortlist = Tuned(4096, 200);
// Blocks that share a step of sifting, over all searches. Each adds its histogram to one in memory.
inline constexpr int64_t kSiftingBlocks = Tuned(512, 4);

// As many ranks and rows are searched at once as have room for their candidates in this, or in a
// quarter of the input.
inline constexpr int64_t kCandidateBytes = Tuned(64 << 20, 64 << 10);
inline constexpr int64_t kMostSharingRanks = 32;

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

template <typename Word>
void RunSearches(const LongRows<Word>& job, Device& device) {
  const int64_t length = job.p.rows.length, tiles = CeilDiv(length, RowTile<Word>::kLength);
  Launch(device, BracketKernel<Word>, job.searches(), job);
  Launch(device, CollectKernel<Word>, job.rows * tiles, job, unsigned(tiles));
  if (job.sieves != nullptr) {
    // Enough steps to reach a shortlist from any data.
    const int bits = 8 * job.p.rows.x.width + std::bit_width(uint64_t(length / kShortlist));
    const int steps = CeilDiv(bits, Searcher<Word, BlockTeam>::kDigitBits) + 1;
    // A share must also be short enough for 32-bit counters.
    const int64_t shares = Clamp(kSiftingBlocks / job.searches(), CeilDiv(length, 1 << 30),
                                 CeilDiv(job.capacity, kShortlist));
    for (int step = 0; step < steps; ++step) {
      Launch(device, SiftKernel<Word>, job.searches() * shares, job, shares);
    }
  }
  Launch(device, FinishKernel<Word>, job.searches(), job);
}

template <typename Word>
void SelectLongRows(const SelectProblem& p, Device& device) {
  const int64_t length = p.rows.length, rows = p.rows.count();
  LongRows<Word> job{p};
  job.samples = Clamp(length / kElementsPerSample, kFewestSamples, kMostSamples);
  // The median's bracket is the widest, and the share of the row that it holds varies too.
  const int64_t rank = p.leading ? p.slots - 1 : length / 2, samples = job.SamplesFor(rank);
  const Range widest = Bracket(rank, samples, length, kDeviations);
  const double root = std::sqrt(p.leading ? widest.end + 1 : widest.size()) + kDeviations / 2;
  job.capacity = Clamp(root * root / samples * length, job.samples, length);

  const int64_t budget = std::max(kCandidateBytes, p.rows.x.items * p.rows.x.item_bytes / 4);
  const int64_t room = budget / (job.capacity * sizeof(TagOf<Word>));
  const int64_t slots = std::min(Searches(p), Clamp(room / 2 * 2, 2, kMostSharingRanks));
  const int64_t group = CeilDiv(rows, CeilDiv(rows, Clamp(room / slots, 1, rows)));
  job.states = device.Scratch<SearchState<Word>>(group * slots);
  job.candidates = device.Scratch<TagOf<Word>>(group * slots * job.capacity);
  if (job.capacity > kBlockTags) job.sieves = device.Scratch<Sieve<Word>>(group * slots);

  for (job.first_row = 0; job.first_row < rows; job.first_row += group) {
    job.rows = std::min(group, rows - job.first_row);
    for (job.first_slot = 0; job.first_slot < Searches(p); job.first_slot += slots) {
      job.slots = std::min(slots, Searches(p) - job.first_slot);
      RunSearches(job, device);
    }
  }
}

}  // namespace jaxmask
