// The scatter kernels' contract. jaxmask/_primitives/scatter.py and gather.py give the shapes.
//
// A kernel sees each item of x as `slots` rows, and its updates as `entries` rows of `width`
// elements. If each column has its own coordinates, a row is one element.
#pragma once

#include "common/reductions.h"
#include "common/sampling.h"

namespace jaxmask {

// Must equal MAX_DEPTH in jaxmask/_primitives/coordinates.py.
inline constexpr int kMaxDepth = 16;

struct Places {
  int64_t batch, entries, slots;
  int64_t columns;  // that have coordinates of their own, or 1
  int depth;
  int64_t lengths[kMaxDepth];
  // Coordinates are int32 or int64, in one array of [entries, depth], or in one array for each
  // axis.
  Operand coordinates;               // the first array
  int stride;                        // how many axes an array holds
  const std::byte* axes[kMaxDepth];  // each axis's very first coordinate

  // A negative coordinate wraps once. `value` is one of them, or a vector.
  template <typename T>
  JAXMASK_INLINE static T Wrap(T value, int64_t length) {
    return value + (value >> 63 & length);
  }

  // How many entries the arrays hold before this item's.
  JAXMASK_INLINE int64_t Start(int64_t item) const { return coordinates.Index(item) * entries; }

  // `entry` counts from the start of the arrays.
  JAXMASK_INLINE uint64_t Wrapped(int64_t entry, int axis) const {
    return Wrap(LoadBits(axes[axis], entry * stride, coordinates.width), lengths[axis]);
  }

  // -1 if a coordinate is out of range.
  JAXMASK_INLINE int64_t SlotAfter(int64_t start, int64_t entry) const {
    uint64_t place = 0;
    bool valid = true;
    for (int axis = 0; axis < depth; ++axis) {
      const uint64_t own = Wrapped(start + entry, axis);
      valid &= own < static_cast<uint64_t>(lengths[axis]);
      place = place * lengths[axis] + own;
    }
    if (columns > 1) place = place * columns + entry % columns;
    return valid ? static_cast<int64_t>(place) : -1;
  }

  JAXMASK_INLINE int64_t Slot(int64_t item, int64_t entry) const {
    return SlotAfter(Start(item), entry);
  }
};

// A row of x has `pitch` elements, and its addressed part begins at element `start`.
struct Window {
  int64_t start, pitch;

  JAXMASK_INLINE int64_t Offset(int64_t row) const { return row * pitch + start; }
};

struct ScatterProblem {
  Places places;
  int64_t width;
  Window window;  // whole rows for a mean, and without include_self
  ElementType type;
  Reduction reduction;
  bool include_self, deterministic;
  Operand x;  // empty for zeros; may be the same buffer as `out`
  Operand updates;
  Operand out;

  JAXMASK_INLINE bool in_place() const { return x.data == out.data && !x.empty(); }
  JAXMASK_INLINE bool has_whole_rows() const { return width == window.pitch; }
  JAXMASK_INLINE int64_t row_bytes() const { return width * type.width; }
  JAXMASK_INLINE int64_t ByteOffset(int64_t row) const { return window.Offset(row) * type.width; }

  // 0 if one row of updates serves every entry, and otherwise 1.
  JAXMASK_INLINE int64_t update_step() const { return updates.item_bytes != row_bytes(); }
};

// `out` has a row for each entry: that of x at its slot, or zeros.
struct GatherProblem {
  Places places;
  int64_t row_bytes;
  Window window;
  Operand x, out;
};

void Scatter(const ScatterProblem& problem, Device& device);
void Gather(const GatherProblem& problem, Device& device);

// Gives each entry the product of the earlier ones of its slot, as a mantissa in `out` and a power
// of two. Both are shaped like `updates`, which hold floats or complex numbers of at least 32 bits.
void Preceding(const ScatterProblem& problem, int32_t* exponents, Device& device);

// Counts each item's coordinates that are out of range. `counts` starts at zero.
void CountInvalid(const Places& places, const Operand& counts, Device& device);

}  // namespace jaxmask
