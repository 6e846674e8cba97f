// How a kernel sees its buffers. Nothing here knows of XLA.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define JAXMASK_INLINE __host__ __device__ __forceinline__
#else
#define JAXMASK_INLINE inline __attribute__((always_inline))
#endif

namespace jaxmask {

// Runs a kernel's work: a thread pool in cpu/device.h, a stream in cuda/device.h.
class Device;

JAXMASK_INLINE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

JAXMASK_INLINE constexpr int64_t Clamp(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : value > high ? high : value;
}

struct Range {
  int64_t begin, end;

  JAXMASK_INLINE int64_t size() const { return end - begin; }

  // The index-th of `count` nearly equal pieces.
  JAXMASK_INLINE Range Piece(int64_t index, int64_t count) const {
    const int64_t step = CeilDiv(size(), count);
    return {Clamp(begin + index * step, begin, end), Clamp(begin + (index + 1) * step, begin, end)};
  }
};

// A batch of equally shaped arrays. An operand that is shared along some batch axes holds fewer
// items than the batch has.
struct Operand {
  std::byte* data;
  int64_t item_bytes;
  int64_t items;
  int64_t repeat;  // consecutive batch positions that see the same item
  int width;       // bytes in one element

  JAXMASK_INLINE bool empty() const { return item_bytes == 0; }

  // Which of the items this batch position sees.
  JAXMASK_INLINE int64_t Index(int64_t position) const {
    if (repeat != 1) position /= repeat;
    return position < items ? position : items == 1 ? 0 : position % items;
  }

  template <typename T = std::byte>
  JAXMASK_INLINE T* Item(int64_t position) const {
    return reinterpret_cast<T*>(data + Index(position) * item_bytes);
  }
};

// Element i of an array of `width`-byte elements, sign-extended.
JAXMASK_INLINE int64_t LoadBits(const void* data, int64_t i, int width) {
  return width == 4   ? static_cast<const int32_t*>(data)[i]
         : width == 8 ? static_cast<const int64_t*>(data)[i]
         : width == 2 ? static_cast<const int16_t*>(data)[i]
                      : static_cast<const int8_t*>(data)[i];
}

JAXMASK_INLINE void StoreBits(void* data, int64_t i, int width, int64_t bits) {
  if (width == 4) {
    static_cast<int32_t*>(data)[i] = static_cast<int32_t>(bits);
  } else if (width == 8) {
    static_cast<int64_t*>(data)[i] = bits;
  } else if (width == 2) {
    static_cast<int16_t*>(data)[i] = static_cast<int16_t>(bits);
  } else {
    static_cast<int8_t*>(data)[i] = static_cast<int8_t>(bits);
  }
}

// One item of an int32 or int64 operand, for loops too cold to be worth a template.
class Integers {
 public:
  JAXMASK_INLINE Integers(const Operand& operand, int64_t position)
      : data_(operand.Item(position)), width_(operand.width) {}

  JAXMASK_INLINE int64_t operator[](int64_t i) const { return LoadBits(data_, i, width_); }
  JAXMASK_INLINE void Set(int64_t i, int64_t value) const { StoreBits(data_, i, width_, value); }

 private:
  std::byte* data_;
  int width_;
};

// Calls `body` with an unsigned integer of that many bytes. False if there is no such type.
template <typename Body>
bool DispatchWidth(int64_t bytes, Body body) {
  switch (bytes) {
    case 1:
      return body(uint8_t{}), true;
    case 2:
      return body(uint16_t{}), true;
    case 4:
      return body(uint32_t{}), true;
    case 8:
      return body(uint64_t{}), true;
    default:
      return false;
  }
}

}  // namespace jaxmask
