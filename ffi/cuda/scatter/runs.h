// Entries sorted by the row that they update. The sort is stable, so a run keeps its order.
#pragma once

#include "cuda/scatter/entries.h"

namespace jaxmask {

struct Runs {
  __device__ int64_t Key(int64_t position) const { return Read(keys, position); }
  // Counted within its item.
  __device__ int64_t Entry(int64_t position) const { return Read(payloads, position); }

  // The row of updates at a position. `updates` are those of its item.
  __device__ const std::byte* Update(const ScatterProblem& p, const std::byte* updates,
                                     int64_t position) const {
    return carries_updates ? payloads + position * width
                           : updates + Entry(position) * (p.update_step() * p.row_bytes());
  }

  // The last position of a run, in the direction 1 or -1. It gallops, since most runs are short.
  __device__ int64_t Edge(int64_t position, int direction) const {
    const int64_t key = Key(position);
    const auto advance = [&](int64_t step) {
      const int64_t next = position + direction * step;
      if (next < 0 || next >= entries.size || Key(next) != key) return false;
      return position = next, true;
    };
    int64_t step = 1;
    while (advance(step)) step *= 2;
    while (step /= 2) advance(step);
    return position;
  }

  __device__ Range RunOf(int64_t key) const {
    return {Read(bounds, 2 * key), Read(bounds, 2 * key + 1)};
  }

  __device__ int64_t Read(const std::byte* array, int64_t i) const {
    return width == 4 ? reinterpret_cast<const uint32_t*>(array)[i]
                      : reinterpret_cast<const int64_t*>(array)[i];
  }

  Entries entries;
  const std::byte* keys;
  const std::byte* payloads;  // the entries' numbers, or their updates
  const std::byte* bounds;    // of each key's run; may be null
  int width;
  bool carries_updates;
};

// `numbered` asks for the entries' numbers alone. Otherwise an update that is no larger than its
// number is sorted in its place, which spares a random read. In a file of its own, since CUB's sort
// is slow to compile.
Runs SortIntoRuns(const ScatterProblem& p, bool numbered, Device& device);

}  // namespace jaxmask
