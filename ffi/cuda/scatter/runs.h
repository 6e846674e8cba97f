// Entries sorted by the row that they update. The sort is stable, so a run keeps its order.
#pragma once

#include "cuda/scatter/entries.h"

namespace jaxmask {

struct Runs {
  __device__ int64_t Key(int64_t position) const { return LoadBits(keys, position, width); }
  // Counted within its item.
  __device__ int64_t Entry(int64_t position) const { return LoadBits(numbers, position, width); }

  Entries entries;
  const void* keys;
  const void* numbers;
  int width;
};

// In a file of its own, since CUB's sort is slow to compile.
Runs SortIntoRuns(const Places& places, Device& device);

}  // namespace jaxmask
