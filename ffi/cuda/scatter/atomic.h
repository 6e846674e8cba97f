// Scatters whose result does not depend on which thread comes first, so they need no sort.
#pragma once

#include "cuda/scatter/entries.h"

namespace jaxmask {

// `seen` is an earlier value of *z, and only max and min read it.
template <typename T>
__device__ __forceinline__ void AtomicStep(Reduction op, T* z, T seen, T u) {
  using Signed = std::conditional_t<sizeof(T) == 8, long long, int>;
  using Unsigned = std::make_unsigned_t<Signed>;
  if (!IsExtreme(op)) {
    using Sum = std::conditional_t<kIsInteger<T>, Unsigned, T>;
    atomicAdd(reinterpret_cast<Sum*>(z), static_cast<Sum>(Step(op, Identity<T>(op), u)));
    return;
  }
  // An element only ever moves one way, so a stale value can only cause a needless atomic.
  const bool is_max = op == Reduction::kMax;
  if (seen != seen || (is_max ? u < seen : u > seen) ||
      BitCast<Unsigned>(u) == BitCast<Unsigned>(seen))
    return;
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

// Applies the updates to `out`, which is laid out like the result. With `peeks`, it reads first to
// see if an update of max or min has already lost.
template <typename T>
__device__ __forceinline__ void ApplyAll(const ScatterProblem& p, const Entries& entries,
                                         const Spread& spread, T* out, bool peeks) {
  entries.ForEach(entries.size, spread.threads, [&](int64_t copy, int64_t i, int64_t thread) {
    const T* const updates = reinterpret_cast<const T*>(entries.Source(p, copy, i));
    T u[Spread::kUnits] = {}, seen[Spread::kUnits] = {};
    spread.ForEach(thread, [&](int own, int64_t column) { u[own] = updates[column]; });
    const int64_t key = entries.Key(i);
    if (key == entries.keys) return;
    T* const z = out + p.window.Offset(copy * p.places.slots + key);
    spread.ForEach(thread, [&](int own, int64_t column) {
      seen[own] = peeks ? Peek(z[column]) : Identity<T>(p.reduction);
    });
    spread.ForEach(thread, [&](int own, int64_t column) {
      AtomicStep(p.reduction, z + column, seen[own], u[own]);
    });
  });
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    AtomicKernel(ScatterProblem p, Entries entries, Spread spread) {
  ApplyAll(p, entries, spread, p.out.Item<T>(0), /*peeks=*/IsExtreme(p.reduction));
}

// All blocks would contend for the few elements of a small result, so each reduces into its own.
inline constexpr int kPrivateBytes = Tuned(24 << 10, 256);
inline constexpr int64_t kMostPrivateBlocks = Tuned(1024, 3), kFewestPrivateBlocks = Tuned(256, 1);
// Updates that a block needs for each element, to pay for merging its result.
inline constexpr int64_t kPrivateUpdates = 4;

template <typename T>
__global__ void __launch_bounds__(kThreads)
    PrivateAtomicKernel(ScatterProblem p, Entries entries, Spread spread, int size) {
  struct Private {
    T of[kPrivateBytes / sizeof(T)];
  };
  T* const own = Shared<Private>().of;
  for (int i = Thread(); i < size; i += kThreads) own[i] = Identity<T>(p.reduction);
  __syncthreads();
  ApplyAll(p, entries, spread, own, /*peeks=*/false);
  __syncthreads();
  const T identity = Identity<T>(p.reduction);
  for (int i = Thread(); i < size; i += kThreads) {
    // An element that no update reached must keep its bits.
    using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    if (BitCast<Bits>(own[i]) == BitCast<Bits>(identity)) continue;
    T* const z = p.out.Item<T>(0) + i;
    AtomicStep(Merging(p.reduction), z, Peek(*z), own[i]);
  }
}

// Writes the identity to the addressed rows.
template <typename T>
__global__ void __launch_bounds__(kThreads) ResetKernel(ScatterProblem p, Entries entries) {
  entries.ForEach(entries.size, p.width, [&](int64_t copy, int64_t i, int64_t column) {
    const int64_t key = entries.Key(i);
    if (key == entries.keys) return;
    reinterpret_cast<T*>(entries.Target(p, copy, key))[column] = Identity<T>(p.reduction);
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
      const Spread spread(p.width);
      CopyX(p, device);
      if (!p.include_self) {
        Launch(device, ResetKernel<T>, entries.Blocks(entries.size, p.width), p, entries);
      }
      const int64_t blocks = entries.Blocks(entries.size, spread.threads);
      const int64_t size = p.places.batch * p.places.slots * p.window.pitch;
      const int64_t paying = p.places.entries / (p.places.slots * kPrivateUpdates);
      if (size * sizeof(T) <= kPrivateBytes && paying >= kFewestPrivateBlocks) {
        Launch(device, PrivateAtomicKernel<T>, std::min({blocks, paying, kMostPrivateBlocks}), p,
               entries, spread, static_cast<int>(size));
      } else {
        Launch(device, AtomicKernel<T>, blocks, p, entries, spread);
      }
      done = true;
    }
  });
  return done;
}

}  // namespace jaxmask
