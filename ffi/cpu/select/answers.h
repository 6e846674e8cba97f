// Writes many answers at once, as vector code where they are adjacent.
#pragma once

#include <array>
#include <cstring>

#include "common/select.h"

namespace jaxmask {

// Where the answers go, counted in elements of a result.
struct AnswerRun {
  int64_t first, stride, count;

  template <typename Key, size_t kMost>
  JAXMASK_INLINE void Store(const Operand& result, const std::array<Key, kMost>& bits) const {
    const AnswerRun run = *this;  // which no store can change
    if (result.width == sizeof(Key) && run.stride == 1 && run.count == kMost) {
      std::memcpy(result.data + run.first * sizeof(Key), &bits, sizeof(bits));
      return;
    }
    DispatchWidth(result.width, [&]<typename T>(T) {
      T* out = reinterpret_cast<T*>(result.data) + run.first;
      for (int64_t i = 0, n = run.count, step = run.stride; i < n; ++i) out[i * step] = bits[i];
    });
  }

  // The value of an ambiguous key is wrong, until SelectProblem::Answer writes it again.
  template <typename Key, size_t kMost>
  JAXMASK_INLINE void StoreValues(const SelectProblem& p, std::array<Key, kMost> keys) const {
    const KeyCodec codec = p.rows.codec;
#pragma omp simd
    for (size_t i = 0; i < kMost; ++i) keys[i] = codec.Decode(keys[i]);
    Store(p.values, keys);
  }
};

}  // namespace jaxmask
