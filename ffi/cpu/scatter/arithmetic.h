// The loops that depend on the element type and the reduction, behind function pointers. All that
// drives them counts in bytes and is compiled once.
#pragma once

#include "cpu/scatter/decoder.h"

namespace jaxmask {

// The columns that a task applies of each row of a block. Both pointers are to the first of them.
struct Strip {
  std::byte* targets;
  const std::byte* sources;
  int64_t target_pitch, source_pitch;  // elements from one row to the next
  int64_t width;
  bool is_far;  // what is visited out of order does not fit in the core's own cache

  bool has_whole_rows() const { return width == target_pitch && width == source_pitch; }
};

// Single elements, each with one int32 coordinate: the common case that needs no Block.
struct Elements {
  std::byte* targets;
  const std::byte* sources;
  const int32_t* coordinates;
  int64_t count, length;
  bool is_far;
};

struct Arithmetic {
  using Apply = void (*)(ElementType, const Strip&, const Block&);
  using Convert = void (*)(ElementType, const std::byte* from, std::byte* to, int64_t count);

  ElementType type;
  int wide_bytes;  // of a target's element
  Apply apply;
  void (*clear)(std::byte* targets, int64_t count) = nullptr;  // to the identity
  // Applies targets that began cleared to others. Null if updates may not be regrouped.
  void (*merge)(const std::byte* from, std::byte* to, int64_t count) = nullptr;
  // Like `apply`. Null for the rare reductions, to save compiling it.
  void (*apply_elements)(ElementType, const Elements&) = nullptr;
  Convert widen = nullptr, narrow = nullptr;
  // For a mean only.
  void (*average)(std::byte* sums, const int64_t* counts, int64_t rows, int64_t width) = nullptr;
  bool needs_copy = false;  // the result itself cannot be the target
};

Arithmetic ArithmeticFor(ElementType type, Reduction op);

}  // namespace jaxmask
