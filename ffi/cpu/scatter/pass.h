// Applies every update once, on several threads, with the same bits for any number of them. Either
// each thread owns some targets and takes their updates in order, or the updates are cut into
// chunks that depend on the sizes alone.
#pragma once

#include <vector>

#include "cpu/device.h"
#include "cpu/scatter/arithmetic.h"

namespace jaxmask {

class Pass {
 public:
  Pass(const Places& places, const Operand& updates, int64_t source_step, int64_t width,
       const Arithmetic& arithmetic)
      : places_(places),
        decoder_(places, updates, source_step),
        sources_(updates.data),
        width_(width),
        row_bytes_(width * arithmetic.wide_bytes),
        arithmetic_(arithmetic) {}

  // About how many moved bytes applying one item's updates is worth.
  static int64_t Cost(const Places& places, int64_t row_bytes) {
    return places.entries * (row_bytes + kEntryBytes);
  }

  // `targets` holds the rows of these items. There may be several only if `device` is serial.
  void Run(Range items, std::byte* targets, const Device& device) const {
    if (const int64_t chunks = Chunks(); chunks > 1) {
      for (int64_t item = items.begin; item < items.end; ++item) {
        RunInChunks(item, targets + (item - items.begin) * item_bytes(), chunks, device);
      }
      return;
    }
    const int64_t tasks = Clamp(Cost(places_, row_bytes_) / (2 * kTaskBytes), 1, device.threads());
    if (tasks == 1) return RunShare({items, entries(), slots()}, {0, width_}, targets);
    // Every task reads all coordinates, so short rows gain nothing from many.
    const int64_t strips = Clamp(row_bytes_ / kStripBytes, 1, tasks);
    const int64_t parts = std::min(tasks / strips, 4 + row_bytes_ / 8);
    const std::vector<int64_t> borders = Borders(items.begin, parts);
    const int64_t line = 64 / arithmetic_.wide_bytes;
    device.ParallelFor(parts * strips, [&](int64_t task) {
      const Range lines = Range{0, CeilDiv(width_, line)}.Piece(task % strips, strips);
      const Range columns{lines.begin * line, std::min(width_, lines.end * line)};
      const Range own{borders[task / strips], borders[task / strips + 1]};
      if (columns.size() > 0 && own.size() > 0) RunShare({items, entries(), own}, columns, targets);
    });
  }

 private:
  static constexpr int64_t kEntryBytes = 16;
  // Narrower strips balance as well, but waste more of what the hardware prefetches.
  static constexpr int64_t kStripBytes = 4096;
  // What a core's own cache can be trusted to hold.
  static constexpr int64_t kNearBytes = 512 << 10;

  Range entries() const { return {0, places_.entries}; }
  Range slots() const { return {0, places_.slots}; }
  int64_t item_bytes() const { return places_.slots * row_bytes_; }

  void RunShare(const Share& share, Range columns, std::byte* targets) const {
    const Strip strip{targets, sources_, width_, columns, item_bytes() > kNearBytes};
    decoder_.ForEachBlock(
        share, [&](const Block& block) { arithmetic_.apply(arithmetic_.type, strip, block); });
  }

  // Cuts the slots where a sample of the updates splits evenly, so that skew keeps all threads
  // busy.
  std::vector<int64_t> Borders(int64_t item, int64_t parts) const {
    const int64_t samples = std::min(places_.entries, 128 * parts);
    std::vector<int64_t> sample, borders(parts + 1, places_.slots);
    for (int64_t i = 0; i < samples; ++i) {
      const int64_t slot = places_.Slot(item, SamplePosition(i, samples, places_.entries));
      if (slot >= 0) sample.push_back(slot);
    }
    std::ranges::sort(sample);
    for (int64_t i = 1; i < parts && !sample.empty(); ++i) {
      borders[i] = sample[sample.size() * i / parts];
    }
    borders[0] = 0;
    return borders;
  }

  // A chunk has targets of its own. They must stay in cache, and be few next to its updates.
  int64_t Chunks() const {
    constexpr int64_t kMaxChunks = 32, kUpdatesPerTarget = 16;
    if (arithmetic_.merge == nullptr || item_bytes() > kNearBytes) return 1;
    return std::bit_floor<uint64_t>(
        std::min({kMaxChunks, Cost(places_, row_bytes_) / (2 * kTaskBytes),
                  places_.entries / (kUpdatesPerTarget * places_.slots)}));
  }

  void RunInChunks(int64_t item, std::byte* targets, int64_t chunks, const Device& device) const {
    const int64_t stride = CeilDiv(item_bytes(), 128) * 128;  // no cache line is shared
    Scratch<std::byte> scratch;
    std::byte* const partials = scratch.Reserve(chunks * stride + row_bytes_);
    std::byte* const untouched = partials + chunks * stride;
    arithmetic_.FillWithIdentity(untouched, width_);
    device.ParallelFor(chunks, [&](int64_t chunk) {
      arithmetic_.FillWithIdentity(partials + chunk * stride, places_.slots * width_);
      RunShare({{item, item + 1}, entries().Piece(chunk, chunks), slots()}, {0, width_},
               partials + chunk * stride);
    });
    // Merging an identity could still change a subnormal or a NaN that no update addressed.
    Block block{};
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const Strip strip{targets, partials + chunk * stride, width_, {0, width_}, false};
      for (int64_t slot = 0; slot < places_.slots; ++slot) {
        block.targets[block.size] = block.sources[block.size] = slot;
        block.size += !SameBytes(strip.sources + slot * row_bytes_, untouched, row_bytes_);
        if (block.size < Block::kCapacity && slot + 1 < places_.slots) continue;
        arithmetic_.merge(arithmetic_.type, strip, block);
        block.size = 0;
      }
    }
  }

  JAXMASK_INLINE static bool SameBytes(const std::byte* a, const std::byte* b, int64_t bytes) {
    return (bytes == 4 ? std::memcmp(a, b, 4) : std::memcmp(a, b, bytes)) == 0;
  }

  const Places& places_;
  const Decoder decoder_;
  const std::byte* const sources_;
  const int64_t width_, row_bytes_;
  const Arithmetic& arithmetic_;
};

}  // namespace jaxmask
