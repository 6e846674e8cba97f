// What kernels are built from: the launch, and sums and copies across a warp or a block.
#pragma once

#include "cuda/device.h"

namespace jaxmask {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;

// Every kernel has blocks of this size: small enough for several on a multiprocessor.
inline constexpr int kThreads = 256;
inline constexpr int kWarps = kThreads / kWarp;

// As a launch bound, it allows 128 registers a thread. Without it, ptxas spills to fit more blocks.
inline constexpr int kRoomyBlocks = 2;

// As a launch bound, the most blocks whose threads can each keep this many bytes of data in
// registers, beside what any kernel needs.
constexpr int BlocksHolding(int bytes) { return Clamp(65536 / kThreads / (44 + bytes / 4), 1, 4); }

// The widest access that a thread can make.
inline constexpr int kVectorBytes = 16;

// Kernels loop over their work with the grid as stride, so any amount fits this many blocks.
inline constexpr int64_t kMaxBlocks = Tuned(1 << 20, 7);

template <typename Kernel, typename... Arguments>
void Launch(Device& device, Kernel kernel, int64_t blocks, const Arguments&... arguments) {
  if (blocks == 0) return;
  LaunchKernel(kernel, static_cast<unsigned>(std::min(blocks, kMaxBlocks)), kThreads,
               device.stream(), arguments...);
  Check(cudaGetLastError());
}

__device__ __forceinline__ int Thread() { return Opaque(threadIdx.x); }
__device__ __forceinline__ int LaneId() { return threadIdx.x % kWarp; }
__device__ __forceinline__ int WarpId() { return threadIdx.x / kWarp; }
__device__ __forceinline__ int64_t GridThread() {
  return int64_t{blockIdx.x} * kThreads + Thread();
}
__device__ __forceinline__ int64_t GridThreads() { return int64_t{gridDim.x} * kThreads; }

JAXMASK_INLINE int Misalignment(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kVectorBytes;
}

template <typename T>
struct alignas(kVectorBytes) Vector {
  static constexpr int kSize = kVectorBytes / sizeof(T);
  T lanes[kSize];
};

// Going through uint4 makes these one instruction, whatever T is.
template <typename T>
__device__ __forceinline__ Vector<T> LoadVector(const T* from) {
  const uint4 raw = LoadAligned<uint4>(from);
  Vector<T> vector;
  memcpy(&vector, &raw, kVectorBytes);
  return vector;
}

template <typename T>
__device__ __forceinline__ void StoreVector(T* to, const Vector<T>& vector) {
  uint4 raw;
  memcpy(&raw, &vector, kVectorBytes);
  StoreAligned(to, raw);
}

template <typename T>
__device__ __forceinline__ T WarpInclusiveSum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T before = __shfl_up_sync(kAllLanes, value, distance);
    if (LaneId() >= distance) value += before;
  }
  return value;
}

// Every lane gets the sum.
__device__ __forceinline__ int WarpSum(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kAllLanes, value);
#else
  return __shfl_sync(kAllLanes, WarpInclusiveSum(value), kWarp - 1);
#endif
}

__device__ __forceinline__ int BitWidth(uint64_t value) { return 64 - __clzll(value); }
__device__ __forceinline__ int BitWidth(unsigned __int128 value) {
  return value >> 64 != 0 ? 64 + BitWidth(uint64_t(value >> 64)) : BitWidth(uint64_t(value));
}

// The 64-bit type that CUDA's atomics take.
using Counter = unsigned long long;

// Adds to element `index` of an int32 or int64 result.
__device__ __forceinline__ void AtomicCount(const Operand& counts, int64_t index, int count) {
  if (counts.width == 4) {
    atomicAdd(reinterpret_cast<int*>(counts.data) + index, count);
  } else {
    atomicAdd(reinterpret_cast<Counter*>(counts.data) + index, Counter(count));
  }
}

// Reads a value that other threads are changing with atomics.
template <typename T>
__device__ __forceinline__ T Peek(const T& value) {
  return *const_cast<const volatile T*>(&value);
}

template <typename T>
struct Prefix {
  T before;  // the sum over earlier threads
  T total;
};

// Every thread of the block must call it. It is also a barrier.
template <typename T>
__device__ __forceinline__ Prefix<T> BlockPrefixSum(T value) {
  struct WarpTotals {
    T of[kWarps];
  };
  auto& totals = Shared<WarpTotals>();
  const T inclusive = WarpInclusiveSum(value);
  if (LaneId() == kWarp - 1) totals.of[WarpId()] = inclusive;
  __syncthreads();
  Prefix<T> prefix{static_cast<T>(inclusive - value), 0};
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    if (warp < WarpId()) prefix.before += totals.of[warp];
    prefix.total += totals.of[warp];
  }
  __syncthreads();
  return prefix;
}

// Splits `count` elements at `data` among `threads` threads: many(i, vector) takes the aligned
// vector at element i, and one(i) an element before the first or after the last of those.
template <typename T, typename One, typename Many>
__device__ __forceinline__ void ForEachAligned(const T* data, int count, int thread, int threads,
                                               One one, Many many) {
  constexpr int kSize = Vector<T>::kSize;
  const int head = min(count, (kVectorBytes - Misalignment(data)) % kVectorBytes / int{sizeof(T)});
  const int tail = head + (count - head) / kSize * kSize;
  if (thread < head) one(thread);
  // Several loads are in flight before the first is used.
  constexpr int kInFlight = sizeof(T) < 4 ? 2 : 4;
  const int stride = threads * kSize;
  for (int first = head + thread * kSize; first < tail; first += kInFlight * stride) {
    Vector<T> vectors[kInFlight] = {};
#pragma unroll
    for (int v = 0; v < kInFlight; ++v) {
      if (first + v * stride < tail) vectors[v] = LoadVector(data + first + v * stride);
    }
#pragma unroll
    for (int v = 0; v < kInFlight; ++v) {
      if (first + v * stride < tail) many(first + v * stride, vectors[v]);
    }
  }
  if (tail + thread < count) one(tail + thread);
}

// Calls `body` with the widest type that divides all of `sizes_and_addresses`, or-ed together.
template <typename Body>
void DispatchUnit(uintptr_t sizes_and_addresses, Body body) {
  const uintptr_t lowest_bit = sizes_and_addresses & -sizes_and_addresses;
  if (!DispatchWidth(lowest_bit, body)) body(uint4{});
}

inline uintptr_t Address(const Operand& operand) {
  return operand.empty() ? 0 : reinterpret_cast<uintptr_t>(operand.data);
}

}  // namespace jaxmask
