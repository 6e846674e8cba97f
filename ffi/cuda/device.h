// A GPU as kernels see it: one stream, and scratch that lasts for the work queued in this call.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>

#include "common/operand.h"
#include "cuda/platform.h"

namespace jaxmask {

inline void Check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
  }
}

class Device {
 public:
  // `allocate` returns null when memory has run out.
  Device(cudaStream_t stream, std::function<void*(size_t)> allocate)
      : stream_(stream), allocate_(std::move(allocate)) {}

  cudaStream_t stream() const { return stream_; }

  template <typename T>
  T* Scratch(int64_t count) {
    void* data = allocate_(std::max<int64_t>(count, 1) * sizeof(T));
    if (data == nullptr) throw std::bad_alloc();
    return static_cast<T*>(data);
  }

  // Waits for the stream. Only the guard may call it.
  void Read(void* host, const void* data, size_t bytes) {
    Check(cudaMemcpyAsync(host, data, bytes, cudaMemcpyDeviceToHost, stream_));
    Check(cudaStreamSynchronize(stream_));
  }

  void Fill(void* data, int byte, size_t bytes) {
    Check(cudaMemsetAsync(data, byte, bytes, stream_));
  }

  void Copy(void* to, const void* from, size_t bytes) {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_));
  }

 private:
  cudaStream_t stream_;
  std::function<void*(size_t)> allocate_;
};

}  // namespace jaxmask
