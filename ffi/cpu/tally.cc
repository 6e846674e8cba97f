// Counts the elements that take part in a selection. Both NaN and absent ones have high keys.
#include <mutex>

#include "cpu/device.h"
#include "cpu/select/key_reader.h"

namespace jaxmask {
namespace {

// Columns counted together.
constexpr int64_t kTileColumns = 128;

// Adds the counts of some lines of some columns to `totals`.
template <typename Key>
void CountPatch(const KeyReader<Key>& reader, Range lines, Range columns, int64_t* totals) {
  constexpr int kLanes = simd::kLanes<Key>;
  const Rows& rows = reader.rows();
  const auto limit = simd::Splat<Key>(rows.codec.is_float() ? rows.codec.nan_key() : kMaxKey<Key>);
  const int64_t width = columns.size(), step = kBlockKeys / width;
  KeyBlock<Key> block;
  for (int64_t line = lines.begin; line < lines.end; line += step) {
    const int64_t count = std::min(step, lines.end - line);
    reader.Read({line * rows.columns + columns.begin, width, count, rows.columns}, block.keys,
                width);
    if (width == 1) {
      int64_t total = 0;
      simd::ForEachVector(block.keys, count, [&](int64_t, auto keys, simd::Bits valid) {
        total += std::popcount(simd::LessBits(keys, limit) & valid);
      });
      totals[0] += total;
      continue;
    }
    for (int64_t first = 0; first < width; first += kLanes) {
      simd::Vec<Key> sums{};
      for (int64_t i = 0; i < count; ++i)
        sums -= simd::Load(block.keys + i * width + first) < limit;
      for (int i = 0; i < std::min<int64_t>(kLanes, width - first); ++i)
        totals[first + i] += sums[i];
    }
  }
}

}  // namespace

void Tally(const Rows& rows, const Operand& counts, Device& device) {
  const int64_t width = std::min(rows.columns, kTileColumns), tiles = CeilDiv(rows.columns, width);
  const int64_t tile_bytes = rows.length * width * rows.x.width;
  const int64_t parts = CeilDiv(tile_bytes, kTaskBytes), per_item = tiles * parts;
  std::mutex adding;
  DispatchKey(rows.x.width, [&]<typename Key>(Key) {
    device.ParallelRanges(rows.batch * per_item, tile_bytes / parts + 64, [&](Range range) {
      for (int64_t unit = range.begin; unit < range.end; ++unit) {
        const int64_t item = unit / per_item, first = unit % per_item / parts * width;
        const Range columns{first, std::min(rows.columns, first + width)};
        int64_t totals[kTileColumns];
        std::fill_n(totals, width, 0);
        const Range lines = Range{0, rows.length}.Piece(unit % parts, parts);
        CountPatch(KeyReader<Key>(rows, item), lines, columns, totals);

        std::unique_lock lock(adding, std::defer_lock);
        if (parts > 1) lock.lock();
        const Integers out(counts, item);
        for (int64_t i = 0; i < columns.size(); ++i) out.Set(first + i, out[first + i] + totals[i]);
      }
    });
  });
}

}  // namespace jaxmask
