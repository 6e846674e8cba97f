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

  __device__ int64_t Item(int64_t i) const { return i < places.entries ? 0 : i / places.entries; }

  // The row of the result that entry i of the first copy updates, or `keys` if there is none.
  __device__ int64_t Key(int64_t i) const {
    const int64_t item = Item(i);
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
    return p.out.data + p.ByteOffset(copy * places.slots + key);
  }

  // The item that a row of this copy belongs to.
  __device__ int64_t ItemOfKey(int64_t copy, int64_t key) const {
    return key < places.slots ? copy : key / places.slots;
  }

  // The row of x that Target starts as, or null for zeros.
  __device__ const std::byte* Original(const ScatterProblem& p, int64_t copy, int64_t key) const {
    const int64_t item = ItemOfKey(copy, key), slot = key - (item - copy) * places.slots;
    return p.x.empty() ? nullptr : p.x.Item(item) + p.ByteOffset(slot);
  }

  __device__ const std::byte* Source(const ScatterProblem& p, int64_t copy, int64_t i) const {
    const int64_t item = Item(i);
    return p.updates.Item(copy + item) +
           (i - item * places.entries) * p.update_step() * p.row_bytes();
  }

  Places places;
  int64_t copies, size, keys;
};

// How threads share a row of `units`. Each takes up to kUnits of them, `threads` apart: it finds
// the row once for all, and has their loads in flight together.
struct Spread {
  static constexpr int kUnits = 4;

  // Adjacent threads still cover whole memory sectors.
  explicit Spread(int64_t units)
      : units(units), threads(std::min(units, CeilDiv(units, 8 * kUnits) * 8)) {}

  // Calls body(i, unit) on a thread's units.
  template <typename Body>
  __device__ __forceinline__ void ForEach(int64_t thread, Body body) const {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if (thread + i * threads >= units) break;
      body(i, thread + i * threads);
    }
  }

  // A null `from` stands for zeros.
  template <typename Unit>
  __device__ __forceinline__ void Copy(int64_t thread, std::byte* to, const std::byte* from) const {
    Unit own[kUnits] = {};
    if (from != nullptr) {
      ForEach(thread,
              [&](int i, int64_t at) { own[i] = LoadAligned<Unit>(from + at * sizeof(Unit)); });
    }
    ForEach(thread, [&](int i, int64_t at) { StoreAligned(to + at * sizeof(Unit), own[i]); });
  }

  int64_t units, threads;
};

// Sizes and addresses, or-ed together. The size of an access to a row must divide each of them.
inline uintptr_t RowLayout(const ScatterProblem& p) {
  return Address(p.x) | Address(p.updates) | Address(p.out) |
         (p.width | p.window.start | p.window.pitch) * p.type.width;
}

// Makes the result a copy of x, for the kernels that write only the addressed rows.
void CopyX(const ScatterProblem& p, Device& device);

}  // namespace jaxmask
