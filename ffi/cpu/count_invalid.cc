// Counts coordinates that are out of range. Items are told apart only if there are any.
#include <mutex>

#include "common/scatter.h"
#include "cpu/device.h"
#include "cpu/memory.h"
#include "cpu/simd.h"

namespace jaxmask {
namespace {

// In the array that starts with this axis. Coordinates are compared in periods of whole entries and
// whole vectors.
template <typename Index>
int64_t CountOutside(const Places& places, int axis, Range entries) {
  constexpr int kLanes = simd::kLanes<Index>;
  using Unsigned = std::make_unsigned_t<Index>;
  const int stride = places.stride;
  Unsigned lengths[kMaxDepth * kLanes];
  for (int i = 0; i < stride * kLanes; ++i) lengths[i] = places.lengths[axis + i % stride];
  const Unsigned* at =
      reinterpret_cast<const Unsigned*>(places.axes[axis]) + entries.begin * stride;
  int64_t left = entries.size() * stride, outside = left;
  for (int phase = 0; left > 0; left -= kLanes, at += kLanes) {
    PrefetchAt(at, kPrefetchBytes);
    const auto length = simd::Load(lengths + phase * kLanes);
    phase = phase + 1 == stride ? 0 : phase + 1;
    outside -= std::popcount(
        left >= kLanes ? simd::LessBits(simd::Load(at) + length, length + length)
                       : simd::LessBits(simd::LoadFirst(at, left) + length, length + length) &
                             simd::FirstBits(left));
  }
  return outside;
}

}  // namespace

void CountInvalid(const Places& places, const Operand& counts, Device& device) {
  const auto count = [&](Range entries) {  // of all items, which are adjacent
    int64_t outside = 0;
    for (int axis = 0; axis < places.depth; axis += places.stride) {
      outside += places.coordinates.width == 4 ? CountOutside<int32_t>(places, axis, entries)
                                               : CountOutside<int64_t>(places, axis, entries);
    }
    return outside;
  };
  // Reading is cheap next to waking a thread, so tasks are several times the usual size.
  const int64_t entry_cost = CeilDiv(places.depth * places.coordinates.width, 4);
  std::mutex adding;
  device.ParallelRanges(places.batch * places.entries, entry_cost, [&](Range range) {
    if (count(range) == 0) return;
    for (int64_t item = range.begin / places.entries; range.size() > 0; ++item) {
      const int64_t end = std::min(range.end, (item + 1) * places.entries);
      const int64_t own = count({std::exchange(range.begin, end), end});
      const std::lock_guard lock(adding);
      Integers(counts, item).Set(0, Integers(counts, item)[0] + own);
    }
  });
}

}  // namespace jaxmask
