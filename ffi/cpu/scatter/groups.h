// Sorts an item's updates by their slot, and finishes a few rows at a time in the core's own cache.
// A row of the result is then read and written once, and time and memory follow the updates.
#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "cpu/device.h"
#include "cpu/scatter/arithmetic.h"

namespace jaxmask {

// Gives some bytes of the result their value from x. They may run on into later items, if x has
// those.
inline void KeepBytes(const ScatterProblem& p, int64_t item, Range bytes) {
  std::byte* const to = p.out.Item(item) + bytes.begin;
  if (p.x.empty()) {
    std::memset(to, 0, bytes.size());
  } else {
    CopyBytes(to, p.x.Item(item) + bytes.begin, bytes.size());
  }
}

class Groups {
 public:
  // A slot and an entry must fit one key.
  static bool Fits(const Places& places) {
    return BitWidth(places.slots) + BitWidth(places.entries) <= 64;
  }

  // With `copies_x`, it also gives the rows that get no update their value from x. That
  // takes whole rows.
  Groups(const ScatterProblem& problem, const Arithmetic& arithmetic, bool copies_x)
      : p_(problem),
        arithmetic_(arithmetic),
        copies_x_(copies_x),
        entry_bits_(BitWidth(p_.places.entries)),
        wide_row_bytes_(p_.width * arithmetic.wide_bytes),
        tile_rows_(Clamp(kTileBytes / wide_row_bytes_, 1, kMaxTileRows)) {}

  void Run(int64_t item, const Device& device) {
    Sort(item);
    if (size_ == 0) return Keep(item, {0, p_.places.slots});
    // Tasks are larger than usual, since each starts its prefetching afresh.
    device.ParallelRanges(size_, p_.row_bytes() / 4 + 16, [&](Range range) {
      range = {NextRun(range.begin), NextRun(range.end)};
      if (range.size() == 0) return;
      if (range.begin == 0) Keep(item, {0, Slot(0)});
      Scratch<std::byte> tile;
      tile.Reserve(tile_rows_ * wide_row_bytes_);
      while (range.size() > 0) range.begin = RunTile(item, range, tile.data());
    });
  }

 private:
  static constexpr int64_t kTileBytes = 16 << 10, kMaxTileRows = 256;

  static int BitWidth(int64_t count) { return std::bit_width(static_cast<uint64_t>(count)); }

  int64_t Slot(int64_t i) const { return i < size_ ? keys_[i] >> entry_bits_ : p_.places.slots; }

  // The first start of a run at or after i.
  int64_t NextRun(int64_t i) const {
    if (i == 0 || i == size_ || Slot(i - 1) != Slot(i)) return i;
    return std::upper_bound(keys_ + i, keys_ + size_, keys_[i] | simd::FirstBits(entry_bits_)) -
           keys_;
  }

  void Sort(int64_t item) {
    const Places& places = p_.places;
    keys_ = scratch_.Reserve(2 * places.entries);
    size_ = 0;
    const Operand unshared{nullptr, 0, 1, 1, 0};  // so that a source is its entry's number
    Decoder(places, unshared, 1)
        .ForEachBlock({{item, item + 1}, {0, places.entries}, {0, places.slots}},
                      [&](const Block& block) {
                        uint64_t* const to = keys_ + size_;
                        const int64_t count = block.size, bits = entry_bits_;
#pragma omp simd
                        for (int64_t i = 0; i < count; ++i)
                          to[i] = uint64_t(block.targets[i]) << bits | block.sources[i];
                        size_ += count;
                      });
    if (std::is_sorted(keys_, keys_ + size_)) return;

    // Radix passes over the slot, with no more buckets than keys, or than stay in cache.
    const int slot_bits = BitWidth(places.slots - 1);
    const int passes = CeilDiv(slot_bits, Clamp(BitWidth(size_) - 1, 4, 16));
    const int bits = CeilDiv(slot_bits, passes);
    uint64_t* spare = keys_ + places.entries;
    for (int shift = entry_bits_; shift < entry_bits_ + slot_bits; shift += bits) {
      const auto digit = [shift, mask = simd::FirstBits(bits)](uint64_t key) {
        return key >> shift & mask;
      };
      starts_.assign(int64_t{1} << bits, 0);
      int64_t* const starts = starts_.data();
      for (const uint64_t key : std::span(keys_, size_)) ++starts[digit(key)];
      std::exclusive_scan(starts_.begin(), starts_.end(), starts, int64_t{0});
      for (const uint64_t key : std::span(keys_, size_)) spare[starts[digit(key)]++] = key;
      std::swap(keys_, spare);
    }
  }

  void Keep(int64_t item, Range slots) const {
    const int64_t row_bytes = p_.row_bytes();
    if (copies_x_) KeepBytes(p_, item, {slots.begin * row_bytes, slots.end * row_bytes});
  }

  // Finishes the first runs of a range, and returns where they end.
  int64_t RunTile(int64_t item, Range range, std::byte* tile) const {
    const int64_t width = p_.width;
    std::byte* const out = p_.out.Item(item);
    const std::byte* const x = !copies_x_ ? out : p_.x.empty() ? nullptr : p_.x.Item(item);
    int64_t starts[kMaxTileRows + 1] = {range.begin}, rows = 0;
    for (; rows < tile_rows_ && starts[rows] < range.end; ++rows) {
      starts[rows + 1] = NextRun(starts[rows] + 1);
      if (x != nullptr) __builtin_prefetch(x + p_.ByteOffset(Slot(starts[rows])));
    }
    for (int64_t row = 0; row < rows; ++row) {
      std::byte* const own = tile + row * wide_row_bytes_;
      if (!p_.include_self) {
        arithmetic_.clear(own, width);
      } else if (x == nullptr) {
        std::memset(own, 0, wide_row_bytes_);
      } else {
        arithmetic_.widen(p_.type, x + p_.ByteOffset(Slot(starts[row])), own, width);
      }
    }

    const bool is_far = p_.updates.item_bytes > kNearBytes;
    const Strip strip{tile, p_.updates.Item(item), width, width, width, is_far};
    const uint64_t source_mask = simd::FirstBits(entry_bits_) * p_.update_step();
    Block block;
    for (int64_t first = range.begin, row = 0; first < starts[rows]; first += block.size) {
      block.size = std::min(Block::kCapacity, starts[rows] - first);
      for (int64_t i = 0; i < block.size; ++i)
        block.targets[i] = row += first + i == starts[row + 1];
      std::fill_n(block.targets + block.size, Block::kSlack, 0);
      for (int64_t i = 0; i < block.size + Block::kSlack; ++i) {
        block.sources[i] = keys_[std::min(first + i, size_ - 1)] & source_mask;
      }
      arithmetic_.apply(p_.type, strip, block);
    }

    for (int64_t row = 0; row < rows; ++row) {
      std::byte* const own = tile + row * wide_row_bytes_;
      const int64_t slot = Slot(starts[row]),
                    count = starts[row + 1] - starts[row] + p_.include_self;
      if (arithmetic_.average != nullptr) arithmetic_.average(own, &count, 1, width);
      arithmetic_.narrow(p_.type, own, out + p_.ByteOffset(slot), width);
      Keep(item, {slot + 1, Slot(starts[row + 1])});
    }
    return starts[rows];
  }

  const ScatterProblem& p_;
  const Arithmetic& arithmetic_;
  const bool copies_x_;
  const int entry_bits_;
  const int64_t wide_row_bytes_, tile_rows_;
  Scratch<uint64_t> scratch_;
  std::vector<int64_t> starts_;
  uint64_t* keys_ = nullptr;  // a slot in the high bits, and an entry in the low ones
  int64_t size_ = 0;
};

}  // namespace jaxmask
