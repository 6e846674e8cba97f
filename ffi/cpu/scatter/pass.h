// Applies every update once, on several threads, with the same bits for any number of them. Updates
// are cut into chunks that depend on the sizes alone, each with targets of its own. Within a chunk,
// each thread owns some targets and takes their updates in order.
#pragma once

#include <vector>

#include "cpu/device.h"
#include "cpu/scatter/arithmetic.h"

namespace jaxmask {

class Pass {
 public:
  Pass(const Places& places, const Operand& updates, int64_t source_step, int64_t width,
       Window window, const Arithmetic& arithmetic)
      : places_(places),
        decoder_(places, updates, source_step),
        updates_(updates),
        has_one_update_(source_step == 0),
        has_plain_elements_(arithmetic.apply_elements != nullptr && window.pitch == 1 &&
                            places.depth == 1 && places.columns == 1 &&
                            places.coordinates.width == 4 && places.entries >= kManyElements),
        width_(width),
        window_(window),
        row_bytes_(width * arithmetic.wide_bytes),
        arithmetic_(arithmetic) {}

  // About how many moved bytes applying one item's updates is worth.
  static int64_t Cost(const Places& places, int64_t row_bytes) {
    return places.entries * (row_bytes + Decoder::kEntryBytes);
  }

  // `targets` holds the rows of these items. There may be several only if `device` is serial.
  void Run(Range items, std::byte* targets, const Device& device) const {
    const int64_t chunks = Chunks();
    if (chunks == 1 && (items.size() > 1 || Tasks() == 1)) {
      return RunShare({items, {0, places_.entries}, {0, places_.slots}}, {0, width_}, targets);
    }
    for (int64_t item = items.begin; item < items.end; ++item) {
      RunItem(item, chunks, targets + (item - items.begin) * item_bytes(), device);
    }
  }

 private:
  // With fewer, it is faster to gather several items' updates into one block.
  static constexpr int64_t kManyElements = 16;
  static constexpr int64_t kRepeatedBytes = 8192;  // a power of two
  // Narrower strips balance as well, but waste more of what the hardware prefetches.
  static constexpr int64_t kStripBytes = 4096;

  int64_t item_bytes() const { return places_.slots * window_.pitch * arithmetic_.wide_bytes; }
  int64_t Tasks() const {
    return std::max<int64_t>(Cost(places_, row_bytes_) / (2 * kTaskBytes), 1);
  }

  // A chunk reads its updates as one stream, which is twice as fast as skipping those of other
  // threads. It pays for that by clearing and merging its targets, so these must be few.
  int64_t Chunks() const {
    constexpr int64_t kOwnedRow = 256;  // skipping rows this long wastes little
    constexpr int64_t kMaxChunks = 32, kUpdatesPerTarget = 16;
    if (arithmetic_.merge == nullptr || Tasks() == 1 || width_ != window_.pitch) return 1;
    const int64_t ratio = places_.entries / places_.slots;
    const bool pays = ratio >= (Tasks() >= 8 ? 3 : 8) && row_bytes_ < kOwnedRow;
    return std::bit_floor<uint64_t>(
        Clamp(ratio / kUpdatesPerTarget, pays ? 2 : 1, std::min(kMaxChunks, Tasks())));
  }

  void RunItem(int64_t item, int64_t chunks, std::byte* targets, const Device& device) const {
    const int64_t stride = CeilDiv(item_bytes(), 128) * 128;  // no cache line is shared
    Scratch<std::byte> scratch;
    std::byte* const partials = scratch.Reserve((chunks - 1) * stride);

    // The owners of a chunk all read its coordinates, so short rows gain nothing from many.
    // Elements that are in the cache take no longer to apply than to skip.
    const int64_t useful = has_plain_elements_ && item_bytes() <= kNearBytes ? 1 : Tasks();
    const int64_t owners = std::max<int64_t>(std::min(useful, device.threads()) / chunks, 1);
    const int64_t strips = chunks > 1 ? 1 : Clamp(row_bytes_ / kStripBytes, 1, owners);
    const int64_t parts = std::min(owners / strips, 4 + row_bytes_ / 8);
    const std::vector<int64_t> borders = Borders(item, parts);
    const int64_t line = 64 / arithmetic_.wide_bytes;
    device.ParallelFor(chunks * parts * strips, [&](int64_t task) {
      const int64_t chunk = task / (parts * strips), part = task / strips % parts;
      const Range lines = Range{0, CeilDiv(width_, line)}.Piece(task % strips, strips);
      const Range columns{lines.begin * line, std::min(width_, lines.end * line)};
      const Range slots{borders[part], borders[part + 1]};
      if (columns.size() <= 0 || slots.size() == 0) return;
      std::byte* const own = chunk == 0 ? targets : partials + (chunk - 1) * stride;
      if (chunk > 0) arithmetic_.clear(own + slots.begin * row_bytes_, slots.size() * width_);
      const Range entries = Range{0, places_.entries}.Piece(chunk, chunks);
      RunShare({{item, item + 1}, entries, slots}, columns, own);
    });

    if (chunks == 1) return;
    device.ParallelRanges(places_.slots * width_, chunks * arithmetic_.wide_bytes,
                          [&](Range range) {
                            const int64_t offset = range.begin * arithmetic_.wide_bytes;
                            for (int64_t chunk = 1; chunk < chunks; ++chunk) {
                              arithmetic_.merge(partials + (chunk - 1) * stride + offset,
                                                targets + offset, range.size());
                            }
                          });
  }

  void RunShare(const Share& share, Range columns, std::byte* targets) const {
    const bool is_far = item_bytes() > kNearBytes;
    if (has_plain_elements_ && share.slots.size() == places_.slots) {
      for (int64_t item = share.items.begin; item < share.items.end;
           ++item, targets += item_bytes()) {
        RunElements(item, share.entries, targets, is_far);
      }
      return;
    }
    const Strip strip{targets + (window_.start + columns.begin) * arithmetic_.wide_bytes,
                      updates_.data + columns.begin * arithmetic_.type.width,
                      window_.pitch,
                      width_,
                      columns.size(),
                      is_far};
    decoder_.ForEachBlock(
        share, [&](const Block& block) { arithmetic_.apply(arithmetic_.type, strip, block); });
  }

  void RunElements(int64_t item, Range entries, std::byte* targets, bool is_far) const {
    const auto apply = [&](const std::byte* sources, int64_t first, int64_t count) {
      const int32_t* const coordinates = places_.coordinates.Item<int32_t>(item) + first;
      arithmetic_.apply_elements(arithmetic_.type,
                                 {targets, sources, coordinates, count, places_.slots, is_far});
    };
    const int bytes = arithmetic_.type.width;
    const std::byte* const updates = updates_.Item(item);
    if (!has_one_update_)
      return apply(updates + entries.begin * bytes, entries.begin, entries.size());
    // Copies of the one update, in the first-level cache, serve each piece.
    alignas(64) std::byte copies[kRepeatedBytes];
    const int64_t piece = std::min(entries.size(), kRepeatedBytes / bytes);
    std::memcpy(copies, updates, bytes);
    for (int64_t done = bytes; done < piece * bytes; done *= 2)
      std::memcpy(copies + done, copies, done);
    for (int64_t first = entries.begin; first < entries.end; first += piece) {
      apply(copies, first, std::min(piece, entries.end - first));
    }
  }

  // Cuts the slots where a sample of the updates splits evenly, so that skew keeps all threads
  // busy.
  std::vector<int64_t> Borders(int64_t item, int64_t parts) const {
    const int64_t samples = std::min(places_.entries, 256 * (parts - 1));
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

  const Places& places_;
  const Decoder decoder_;
  const Operand updates_;
  const bool has_one_update_, has_plain_elements_;
  const int64_t width_;
  const Window window_;
  const int64_t row_bytes_;
  const Arithmetic& arithmetic_;
};

}  // namespace jaxmask
