// Scatters whose result does not depend on which thread comes first, so they need no sort.
#pragma once

#include <bit>

#include "cuda/scatter/entries.h"

namespace jaxmask {

// For each addressed row, its last entry. A cell holds an entry's number plus one, or zero. With
// far more rows than entries it is a hash table, and a cell's row is that of the entry in it.
struct Claims {
  Claims(const Entries& entries, Device& device) : entries(entries) {
    const int bits = std::bit_width(static_cast<uint64_t>(entries.size)) + 1;
    const bool hashed = entries.keys > int64_t{2} << bits;
    shift = hashed ? 64 - bits : 0;
    size = hashed ? int64_t{1} << bits : entries.keys;
    cells = device.Scratch<Counter>(size);
    device.Fill(cells, 0, size * sizeof(Counter));
  }

  // `visit` returns what a cell holds, and 0 only if it has just taken that cell.
  template <typename Visit>
  __device__ Counter& Find(int64_t key, Visit visit) const {
    if (shift == 0) return cells[key];
    for (int64_t cell = Hash(key) >> shift;; cell = (cell + 1) & (size - 1)) {
      const Counter holder = visit(cells[cell]);
      if (holder == 0 || entries.Key(holder - 1) == key) return cells[cell];
    }
  }

  Entries entries;
  int shift;
  int64_t size;
  Counter* cells;
};

// The last entries go first, so that most of the others can see that they have lost.
static __global__ void __launch_bounds__(kThreads) ClaimKernel(Claims claims) {
  const Entries& entries = claims.entries;
  for (int64_t i = entries.size - 1 - GridThread(); i >= 0; i -= GridThreads()) {
    const int64_t key = entries.Key(i);
    if (key == entries.keys) continue;
    const Counter own = i + 1;
    Counter& cell = claims.Find(key, [&](Counter& probed) {
      const Counter holder = Peek(probed);
      return holder != 0 ? holder : atomicCAS(&probed, Counter{0}, own);
    });
    if (Peek(cell) < own) atomicMax(&cell, own);
  }
}

template <typename Unit>
__global__ void __launch_bounds__(kThreads) SetKernel(ScatterProblem p, Claims claims) {
  const Entries& entries = claims.entries;
  entries.ForEach(entries.size, p.row_bytes() / sizeof(Unit),
                  [&](int64_t copy, int64_t i, int64_t unit) {
                    const int64_t key = entries.Key(i), offset = unit * sizeof(Unit);
                    if (key == entries.keys) return;
                    if (claims.Find(key, [](Counter holder) { return holder; }) != Counter(i + 1))
                      return;
                    StoreAligned(entries.Target(p, copy, key) + offset,
                                 LoadAligned<Unit>(entries.Source(p, copy, i) + offset));
                  });
}

inline void SetLast(const ScatterProblem& p, Device& device) {
  const Entries entries(p.places);
  const Claims claims(entries, device);
  Launch(device, ClaimKernel, CeilDiv(entries.size, kThreads), claims);
  DispatchUnit(Address(p.updates) | Address(p.out) | p.row_bytes(), [&]<typename Unit>(Unit) {
    Launch(device, SetKernel<Unit>, entries.Blocks(entries.size, p.row_bytes() / sizeof(Unit)), p,
           claims);
  });
}

template <typename T>
__device__ __forceinline__ void AtomicStep(Reduction op, T* z, T u) {
  using Signed = std::conditional_t<sizeof(T) == 8, long long, int>;
  using Unsigned = std::make_unsigned_t<Signed>;
  if (!IsExtreme(op)) {
    using Sum = std::conditional_t<kIsInteger<T>, Unsigned, T>;
    atomicAdd(reinterpret_cast<Sum*>(z), static_cast<Sum>(Step(op, Identity<T>(op), u)));
    return;
  }
  // An element only ever moves one way, so a stale value can only cause a needless atomic.
  const bool is_max = op == Reduction::kMax;
  const T seen = Peek(*z);
  if (seen != seen || (is_max ? u < seen : u > seen)) return;
  // Floats order like signed integers, and negative ones like unsigned integers reversed. A NaN
  // becomes the one that nothing displaces, so that no payload depends on the order.
  const Unsigned bits = u != u ? ~Unsigned{0} >> int{is_max} : BitCast<Unsigned>(u);
  const bool reversed = !kIsInteger<T> && static_cast<Signed>(bits) < 0;
  const auto apply = [&](auto value) {
    auto* const address = reinterpret_cast<decltype(value)*>(z);
    is_max != reversed ? atomicMax(address, value) : atomicMin(address, value);
  };
  reversed || std::is_unsigned_v<T> ? apply(bits) : apply(static_cast<Signed>(bits));
}

// With `reset`, it writes the identity to the addressed rows instead.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    AtomicKernel(ScatterProblem p, Entries entries, bool reset) {
  entries.ForEach(entries.size, p.width, [&](int64_t copy, int64_t i, int64_t column) {
    const int64_t key = entries.Key(i);
    if (key == entries.keys) return;
    T* const z = reinterpret_cast<T*>(entries.Target(p, copy, key)) + column;
    if (reset) {
      *z = Identity<T>(p.reduction);
    } else {
      AtomicStep(p.reduction, z, reinterpret_cast<const T*>(entries.Source(p, copy, i))[column]);
    }
  });
}

// False if the hardware has no atomic for it, or if the order would show.
inline bool ScatterWithAtomics(const ScatterProblem& p, Device& device) {
  const bool is_sum = p.reduction == Reduction::kAdd || p.reduction == Reduction::kSubtract;
  const bool may_regroup = p.type.kind < ElementType::kFloat || !p.deterministic;
  if (!IsExtreme(p.reduction) && !(is_sum && may_regroup)) return false;
  bool done = false;
  DispatchFormat(p.type, p.reduction, [&]<typename Format>(Format) {
    using T = typename Format::Stored;
    if constexpr (std::is_arithmetic_v<T> && sizeof(T) >= 4) {
      const Entries entries(p.places);
      const int64_t blocks = entries.Blocks(entries.size, p.width);
      if (!p.include_self) Launch(device, AtomicKernel<T>, blocks, p, entries, true);
      Launch(device, AtomicKernel<T>, blocks, p, entries, false);
      done = true;
    }
  });
  return done;
}

}  // namespace jaxmask
