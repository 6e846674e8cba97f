// Many blocks for each row. A sample brackets each rank, and one pass over the row counts what lies
// below the bracket and collects what lies inside. If that is much, all blocks sift it down to a
// shortlist. One block then finishes. Where the sample misled, the same steps run on the row
// itself. Every decision is made on the device.
#pragma once

#include "cuda/select/long_kernels.h"

namespace jaxmask {

// A sample reads a whole memory sector, so a row gives one for this many elements, within limits.
inline constexpr int64_t kElementsPerSample = 64, kFewestSamples = 512, kMostSamples = 8192;

// One block finishes this many tags sooner than more kernels could be launched.
inline constexpr int64_t kBlockTags = Tuned(32768, 2500);
// Blocks that share a step of sifting, over all searches. Each adds its histogram to one in memory.
inline constexpr int64_t kSiftingBlocks = Tuned(512, 4);

// As many ranks and rows are searched at once as have room for their candidates in this, or in a
// quarter of the input.
inline constexpr int64_t kCandidateBytes = Tuned(64 << 20, 64 << 10);
inline constexpr int64_t kMostSharingRanks = 32;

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
