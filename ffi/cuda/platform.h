// Everything that only nvcc and the CUDA runtime can provide. The emulator in tests/ puts its own
// version of this one header first on the include path; the rest of this folder compiles as is.
#pragma once

#include <cuda_runtime.h>

#ifdef __CUDACC__
namespace jaxmask {

template <typename... Parameters, typename... Arguments>
void LaunchKernel(void (*kernel)(Parameters...), unsigned blocks, unsigned threads,
                  cudaStream_t stream, const Arguments&... arguments) {
  kernel<<<blocks, threads, 0, stream>>>(arguments...);
}

// The block's one shared object of this type.
template <typename T>
__device__ __forceinline__ T& Shared() {
  __shared__ T storage;
  return storage;
}

// One access of sizeof(T) bytes, at an address that must be a multiple of that.
template <typename T>
__device__ __forceinline__ T LoadAligned(const void* from) {
  return *static_cast<const T*>(from);
}

template <typename T>
__device__ __forceinline__ void StoreAligned(void* to, T value) {
  *static_cast<T*>(to) = value;
}

// The same value, which the compiler no longer knows. It then computes what follows from it where
// that is used, and does not keep it all in registers around a loop.
template <typename T>
__device__ __forceinline__ T Opaque(T value) {
  if constexpr (sizeof(T) == 4) asm volatile("" : "+r"(value));
  if constexpr (sizeof(T) == 8) asm volatile("" : "+l"(value));
  return value;
}

// A tuning size. The emulator takes the second, so that small tests reach the many-block paths.
constexpr long long Tuned(long long on_hardware, long long /*on_emulator*/) { return on_hardware; }

}  // namespace jaxmask
#endif
