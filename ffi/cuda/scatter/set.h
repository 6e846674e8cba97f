// A scatter that sets: entries claim their rows with an atomic maximum, so the last one wins.
#pragma once

#include <bit>

#include "cuda/scatter/entries.h"

namespace jaxmask {

// For each addressed row, its last entry. A cell holds an entry's number plus one, or zero. With
// far more rows than entries it is a hash table, and a cell's row is that of the entry in it.
template <typename Cell>
struct Claims {
  Claims(const Entries& entries, Device& device) : entries(entries) {
    const int bits = std::bit_width(static_cast<uint64_t>(entries.size)) + 1;
    const bool hashed = entries.keys > int64_t{2} << bits;
    shift = hashed ? 64 - bits : 0;
    size = hashed ? int64_t{1} << bits : entries.keys;
    cells = device.Scratch<Cell>(size);
    device.Fill(cells, 0, size * sizeof(Cell));
  }

  // `visit` returns what a cell holds, and 0 only if it has just taken that cell.
  template <typename Visit>
  __device__ Cell& Find(int64_t key, Visit visit) const {
    if (shift == 0) return cells[key];
    for (int64_t cell = Hash(key) >> shift;; cell = (cell + 1) & (size - 1)) {
      const Cell holder = visit(cells[cell]);
      if (holder == 0 || entries.Key(holder - 1) == key) return cells[cell];
    }
  }

  Entries entries;
  int shift;
  int64_t size;
  Cell* cells;
};

// The last entries go first, so that most of the others can see that they have lost.
template <typename Cell>
__global__ void __launch_bounds__(kThreads) ClaimKernel(Claims<Cell> claims) {
  const Entries& entries = claims.entries;
  const bool is_crowded = entries.size > 2 * entries.keys || claims.shift != 0;
  for (int64_t i = entries.size - 1 - GridThread(); i >= 0; i -= GridThreads()) {
    const int64_t key = entries.Key(i);
    if (key == entries.keys) continue;
    const Cell own = i + 1;
    Cell& cell = claims.Find(key, [&](Cell& probed) {
      const Cell holder = Peek(probed);
      return holder != 0 ? holder : atomicCAS(&probed, Cell{0}, own);
    });
    if (!is_crowded || Peek(cell) < own) atomicMax(&cell, own);
  }
}

// Without a number of blocks to fit, ptxas spills to fit one more.
template <typename Cell, typename Unit>
__global__ void __launch_bounds__(kThreads, 5)
    WriteWinnersKernel(ScatterProblem p, Claims<Cell> claims, Spread spread) {
  const Entries& entries = claims.entries;
  entries.ForEach(entries.size, spread.threads, [&](int64_t copy, int64_t i, int64_t thread) {
    const int64_t key = entries.Key(i);
    if (key == entries.keys) return;
    if (claims.Find(key, [](Cell holder) { return holder; }) != Cell(i + 1)) return;
    spread.Copy<Unit>(thread, entries.Target(p, copy, key), entries.Source(p, copy, i));
  });
}

// Takes each row of the result from its winner or from x, so that none is written twice.
template <typename Cell, typename Unit>
__global__ void __launch_bounds__(kThreads)
    WriteAllRowsKernel(ScatterProblem p, Claims<Cell> claims, Spread spread) {
  const Entries& entries = claims.entries;
  entries.ForEach(entries.keys, spread.threads, [&](int64_t copy, int64_t key, int64_t thread) {
    const int64_t holder = claims.cells[key];
    if (holder == 0 && p.in_place()) return;
    spread.Copy<Unit>(
        thread, entries.Target(p, copy, key),
        holder != 0 ? entries.Source(p, copy, holder - 1) : entries.Original(p, copy, key));
  });
}

template <typename Cell>
void SetLast(const ScatterProblem& p, const Entries& entries, Device& device) {
  const Claims<Cell> claims(entries, device);
  Launch(device, ClaimKernel<Cell>, CeilDiv(entries.size, kThreads), claims);
  DispatchUnit(RowLayout(p), [&]<typename Unit>(Unit) {
    const Spread spread(p.row_bytes() / sizeof(Unit));
    const bool saves_copy = !p.in_place() && claims.shift == 0 && p.row_bytes() >= kVectorBytes;
    if (saves_copy || entries.keys <= entries.size) {
      return Launch(device, WriteAllRowsKernel<Cell, Unit>,
                    entries.Blocks(entries.keys, spread.threads), p, claims, spread);
    }
    CopyX(p, device);
    Launch(device, WriteWinnersKernel<Cell, Unit>, entries.Blocks(entries.size, spread.threads), p,
           claims, spread);
  });
}

inline void SetLast(const ScatterProblem& p, Device& device) {
  const Entries entries(p.places);
  entries.size < Tuned(1LL << 32, 5000) ? SetLast<unsigned>(p, entries, device)
                                        : SetLast<Counter>(p, entries, device);
}

}  // namespace jaxmask
