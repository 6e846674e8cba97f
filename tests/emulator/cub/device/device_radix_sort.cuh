// Stands in for the one CUB call that the kernels make.
#pragma once

#include <numeric>
#include <vector>

#include "cuda/platform.h"

namespace cub {

template <typename T>
struct DoubleBuffer {
  DoubleBuffer(T* current, T* alternate) : current(current), alternate(alternate) {}
  T* Current() const { return current; }

  T *current, *alternate;
};

struct DeviceRadixSort {
  // Like the real one, it compares only the given bits and may leave the result in either buffer.
  template <typename Key, typename Value, typename Count>
  static cudaError_t SortPairs(void* scratch, size_t& bytes, DoubleBuffer<Key>& keys,
                               DoubleBuffer<Value>& values, Count count, int begin_bit, int end_bit,
                               cudaStream_t) {
    if (end_bit <= begin_bit || end_bit > 8 * int{sizeof(Key)}) return "invalid range of bits";
    if (scratch == nullptr) return bytes = 256 + count, cudaSuccess;
    std::memset(scratch, 0, bytes);
    std::vector<Count> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](Count i) {
      return uint64_t{keys.current[i]} << (64 - end_bit) >> (64 - end_bit + begin_bit);
    });
    const auto permute = [&](auto& buffer) {
      for (Count i = 0; i < count; ++i) buffer.alternate[i] = buffer.current[order[i]];
      std::swap(buffer.current, buffer.alternate);
    };
    permute(keys), permute(values);
    return cudaSuccess;
  }
};

}  // namespace cub
