// A batch's updates as one sequence. If all items share their coordinates, whatever is learnt from
// those is learnt once, and serves `copies` items.
#pragma once

#include "common/scatter.h"
#include "cuda/block.h"

namespace jaxmask {

struct Entries {
  explicit Entries(const Places& places)
      : places(places),
        copies(places.coordinates.items == 1 ? places.batch : 1),
        size(places.batch / copies * places.entries),
        keys(places.batch / copies * places.slots) {}

  // The row of the result that entry i of the first copy updates, or `keys` if there is none.
  __device__ int64_t Key(int64_t i) const {
    const int64_t item = i < places.entries ? 0 : i / places.entries;
    const int64_t slot = places.Slot(item, i - item * places.entries);
    return slot < 0 ? keys : item * places.slots + slot;
  }

  // Calls body(copy, i, column) for i below `count`. Adjacent threads take adjacent columns.
  template <typename Body>
  __device__ void ForEach(int64_t count, int64_t columns, Body body) const {
    for (int64_t work = GridThread(); work < copies * count * columns; work += GridThreads()) {
      const int64_t line = columns == 1 ? work : work / columns;
      const int64_t copy = copies == 1 ? 0 : line / count;
      body(copy, line - copy * count, work - line * columns);
    }
  }

  int64_t Blocks(int64_t count, int64_t columns) const {
    return CeilDiv(copies * count * columns, kThreads);
  }

  __device__ std::byte* Target(const ScatterProblem& p, int64_t copy, int64_t key) const {
    return p.out.data + (copy * places.slots + key) * p.row_bytes();
  }

  __device__ const std::byte* Source(const ScatterProblem& p, int64_t copy, int64_t i) const {
    const int64_t item = i < places.entries ? 0 : i / places.entries;
    return p.updates.Item(copy + item) +
           (i - item * places.entries) * p.update_step() * p.row_bytes();
  }

  Places places;
  int64_t copies, size, keys;
};

}  // namespace jaxmask
