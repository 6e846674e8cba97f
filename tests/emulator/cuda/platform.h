// Stands in for ffi/cuda/platform.h: the parts of CUDA that the kernels use, on the host.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

#include "scheduler.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)

#define threadIdx emulator::position.thread
#define blockIdx emulator::position.block
#define gridDim emulator::position.grid

struct uint4 {
  uint32_t x, y, z, w;
};

using std::max;
using std::min;

// A stream runs its work at once, and an error is its own message.
using cudaStream_t = void*;
using cudaError_t = const char*;
inline constexpr cudaError_t cudaSuccess = nullptr;
enum cudaMemcpyKind { cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };

inline cudaError_t cudaGetLastError() { return emulator::TakeError(); }
inline const char* cudaGetErrorString(cudaError_t error) { return error; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  std::memset(to, byte, bytes);
  return cudaSuccess;
}

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __clz(unsigned bits) { return std::countl_zero(bits); }
inline int __clzll(uint64_t bits) { return std::countl_zero(bits); }
inline int __ffs(unsigned bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }

inline void __syncthreads(int line = __builtin_LINE()) { emulator::BlockBarrier(line); }
inline void __syncwarp(int line = __builtin_LINE()) { emulator::WarpExchange(~0u, 0, line); }
inline void __threadfence() {}

template <typename T>
T __shfl_sync(unsigned lanes, T value, int from, int line = __builtin_LINE()) {
  static_assert(sizeof(T) <= 8);
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  std::memcpy(&value, emulator::WarpExchange(lanes, bits, line) + from % 32, sizeof(T));
  return value;
}

template <typename T>
T __shfl_up_sync(unsigned lanes, T value, int distance, int line = __builtin_LINE()) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(lanes, value, lane >= distance ? lane - distance : lane, line);
}

inline unsigned __ballot_sync(unsigned lanes, bool vote, int line = __builtin_LINE()) {
  const uint64_t* votes = emulator::WarpExchange(lanes, vote, line);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}

// Fibers are never interrupted, so any update is atomic. It yields first, to vary who comes first.
template <typename T, typename Update>
T Atomically(T* address, Update update) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(T) != 0) emulator::Trap("misaligned atomic");
  emulator::MaybeYield();
  return std::exchange(*address, update(*address));
}

template <typename T>
T atomicAdd(T* address, T value) {
  return Atomically(address, [&](T old) { return old + value; });
}

template <typename T>
T atomicMin(T* address, T value) {
  return Atomically(address, [&](T old) { return min(old, value); });
}

template <typename T>
T atomicMax(T* address, T value) {
  return Atomically(address, [&](T old) { return max(old, value); });
}

template <typename T>
T atomicCAS(T* address, T expected, T value) {
  return Atomically(address, [&](T old) { return old == expected ? value : old; });
}

namespace jaxmask {

template <typename... Parameters, typename... Arguments>
void LaunchKernel(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, cudaStream_t,
                  const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "too many bytes of kernel parameters");
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  emulator::RunGrid(blocks, threads, [&] { kernel(arguments...); });
}

template <typename T>
T& Shared() {
  static_assert(std::is_trivially_default_constructible_v<T>, "__shared__ cannot be initialized");
  static char identity;
  return *static_cast<T*>(emulator::SharedMemory(&identity, sizeof(T)));
}

template <typename T>
T LoadAligned(const void* from) {
  if (reinterpret_cast<uintptr_t>(from) % sizeof(T) != 0) emulator::Trap("misaligned load");
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
void StoreAligned(void* to, T value) {
  if (reinterpret_cast<uintptr_t>(to) % sizeof(T) != 0) emulator::Trap("misaligned store");
  std::memcpy(to, &value, sizeof(T));
}

template <typename T>
T Opaque(T value) {
  return value;
}

constexpr long long Tuned(long long /*on_hardware*/, long long on_emulator) { return on_emulator; }

}  // namespace jaxmask
