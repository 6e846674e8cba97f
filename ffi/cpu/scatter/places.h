// Numbers the places that coordinates address, in row-major order, a vector of entries at a time.
#pragma once

#include <limits>

#include "common/scatter.h"
#include "cpu/memory.h"
#include "cpu/simd.h"

namespace jaxmask {

// kDepth and kStride are those of `places`, or 0 for any. With a known stride, a place's number
// must fit in Index, since arithmetic on 64 bits is several times as slow.
template <typename Index, int kDepth, int kStride>
class PlaceReader {
 public:
  // Reads `count` entries, a multiple of the int64 lanes. `first` counts from the start of the
  // arrays. A place with a bad coordinate is -1.
  static void Read(const Places& places, int64_t first, int64_t count, int64_t* out) {
    const PlaceReader reader(places);
    for (int64_t i = 0; i < count; i += kCount) simd::Store(out + i, reader.Numbers(first + i));
  }

 private:
  static constexpr int kCount = simd::kLanes<int64_t>;
  using Number = std::conditional_t<kStride == 0, int64_t, Index>;
  using Signed = simd::Vec<Number, kCount>;
  using Unsigned = simd::Vec<std::make_unsigned_t<Number>, kCount>;

  explicit PlaceReader(const Places& places)
      : depth_(kDepth != 0 ? kDepth : places.depth),
        stride_(kStride != 0 ? kStride : places.stride) {
    for (int axis = 0; axis < depth_; ++axis) {
      axes_[axis] = reinterpret_cast<const Index*>(places.axes[axis]);
      lengths_[axis] = places.lengths[axis];
    }
  }

  JAXMASK_INLINE simd::Vec<int64_t> Numbers(int64_t entry) const {
    Unsigned place{}, bad{};
    const auto add = [&](auto axis) __attribute__((always_inline)) {
      const auto length = static_cast<simd::Lane<Unsigned>>(lengths_[axis]);
      const Signed given = Load(entry, axis);
      const Unsigned own = Unsigned(given) + (Unsigned(given < 0) & length);
      bad |= Unsigned(own >= length);
      place = place * length + own;
    };
    if constexpr (kDepth == 0) {
      for (int axis = 0; axis < depth_; ++axis) add(axis);
    } else {
      [&]<int... kAxis>(std::integer_sequence<int, kAxis...>) __attribute__((always_inline)) {
        (add(std::integral_constant<int, kAxis>{}), ...);
      }(std::make_integer_sequence<int, kDepth>{});
    }
    place |= bad;
    return simd::LoadWidened<int64_t>(reinterpret_cast<const Number*>(&place));
  }

  // `axis` is a compile-time constant if the depth is.
  template <typename Axis>
  JAXMASK_INLINE Signed Load(int64_t entry, Axis axis) const {
    constexpr int kLanes = simd::kLanes<Index>, kTotal = kStride * kCount;
    const Index* const at = axes_[axis] + entry * stride_;
    if (axis == 0 || stride_ == 1) PrefetchAt(at, kPrefetchBytes);
    if constexpr (kStride == 1) {
      return simd::LoadAs<Signed>(at);
    } else if constexpr (kStride > 1 && kTotal <= 2 * kLanes) {
      // The second vector ends with the last entry, and may overlap the first.
      const Index* const all = axes_[0] + entry * kStride;
      const auto picked =
          simd::Shuffle(simd::Load(all), simd::Load(all + kTotal - kLanes), [](int lane) {
            const int own = lane % kCount * kStride + Axis::value;
            return own < kLanes ? own : own + 2 * kLanes - kTotal;
          });
      return simd::LoadAs<Signed>(&picked);
    } else {
      return simd::LoadStrided<Number>(at, stride_);
    }
  }

  const int depth_, stride_;
  const Index* axes_[kDepth != 0 ? kDepth : kMaxDepth];
  Number lengths_[kDepth != 0 ? kDepth : kMaxDepth];
};

using ReadPlaces = void (*)(const Places&, int64_t first, int64_t count, int64_t* out);

inline ReadPlaces ReadPlacesFor(const Places& places) {
  const auto choose = [&]<typename Index>(Index) -> ReadPlaces {
    if (places.depth == 1) return PlaceReader<Index, 1, 1>::Read;
    if (places.slots <= std::numeric_limits<Index>::max()) {
      if (places.stride == 1 && places.depth == 2) return PlaceReader<Index, 2, 1>::Read;
      if (places.stride == 1) return PlaceReader<Index, 0, 1>::Read;
      if (places.stride == 2) return PlaceReader<Index, 2, 2>::Read;
      if (places.stride == 3) return PlaceReader<Index, 3, 3>::Read;
      if (places.stride == 4) return PlaceReader<Index, 4, 4>::Read;
    }
    return PlaceReader<Index, 0, 0>::Read;
  };
  return places.coordinates.width == 4 ? choose(int32_t{}) : choose(int64_t{});
}

}  // namespace jaxmask
