// The loops that depend on the element type and the reduction, behind function pointers. All that
// drives them counts in bytes and is compiled once.
#pragma once

#include "cpu/scatter/decoder.h"

namespace jaxmask {

// The columns that a task applies of each row of a block.
struct Strip {
  std::byte* targets;
  const std::byte* sources;
  int64_t width;
  Range columns;
  bool is_far;  // the targets do not fit in the core's own cache
};

struct Arithmetic {
  using Apply = void (*)(ElementType, const Strip&, const Block&);
  using Convert = void (*)(ElementType, const std::byte* from, std::byte* to, int64_t count);

  ElementType type;
  int wide_bytes;  // of a target's element
  Apply apply;
  Apply merge = nullptr;  // applies targets to other targets, if updates may be regrouped
  // These three are null if the result itself can be the target.
  Convert widen = nullptr, narrow = nullptr;
  void (*average)(std::byte* sums, const int64_t* counts, int64_t rows, int64_t width) = nullptr;
  std::array<std::byte, 16> identity = {};

  void FillWithIdentity(std::byte* to, int64_t count) const {
    const int64_t bytes = count * wide_bytes;
    std::memcpy(to, identity.data(), std::min<int64_t>(bytes, wide_bytes));
    for (int64_t done = wide_bytes; done < bytes; done *= 2) {
      std::memcpy(to + done, to, std::min(done, bytes - done));
    }
  }
};

Arithmetic ArithmeticFor(ElementType type, Reduction op);

}  // namespace jaxmask
