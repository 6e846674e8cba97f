// Turns coordinates into pairs of row numbers, a cache-sized block at a time. The arithmetic sees
// only those, so it is compiled once for all index types and depths, and has nothing to check.
#pragma once

#include <functional>

#include "common/scatter.h"
#include "cpu/memory.h"
#include "cpu/scatter/places.h"
#include "cpu/simd_compress.h"

namespace jaxmask {

// Updates that are in range and belong to this task, in their order.
struct Block {
  // Both arrays should stay in L1 beside the rows.
  static constexpr int64_t kCapacity = 1024;
  // How far past the end a loop may look to prefetch.
  static constexpr int64_t kSlack = 64;

  int64_t size = 0;
  alignas(64) int64_t targets[kCapacity + kSlack];
  alignas(64) int64_t sources[kCapacity + kSlack];
};

// One task's part of the work.
struct Share {
  Range items, entries, slots;
};

class Decoder {
 public:
  using Body = std::function<void(const Block&)>;

  // About how many moved bytes decoding an entry is worth.
  static constexpr int64_t kEntryBytes = 16;

  // A target counts rows from the share's first item, and a source from the start of `updates`.
  // A share of several items has all their entries.
  // `source_step` is 0 if all of an item's entries take the same row.
  Decoder(const Places& places, const Operand& updates, int64_t source_step)
      : places_(places), updates_(updates), source_step_(places.entries == 1 ? 1 : source_step) {}

  void ForEachBlock(const Share& share, const Body& body) const {
    // Adjacent items are decoded as one, or short ones would never fill a vector.
    const int64_t run = HasAdjacentItems() ? share.items.size() : 1;
    const Range entries = run == 1 ? share.entries : Range{0, run * places_.entries};
    const ReadPlaces read = ReadPlacesFor(places_);
    const auto keep =
        places_.columns == 1 && run == 1 ? &Decoder::KeepOwn<false> : &Decoder::KeepOwn<true>;
    Block block;
    const auto flush = [&] {
      for (int i = 0; i < Block::kSlack; i += kLanes) {
        simd::Store(block.targets + block.size + i, V{});
        simd::Store(block.sources + block.size + i, V{});
      }
      body(block);
      block.size = 0;
    };
    for (int64_t item = share.items.begin; item < share.items.end; item += run) {
      const Item own{places_.Start(item), (item - share.items.begin) * places_.slots,
                     updates_.Index(item) * (source_step_ == 0 ? 1 : places_.entries)};
      for (int64_t entry = entries.begin; entry < entries.end;) {
        const int64_t room = (Block::kCapacity - block.size) & -kLanes;
        const Range part{entry, std::min(entries.end, entry + room)};
        const Range vectors{entry, entry + (part.size() & -kLanes)};
        if (vectors.size() > 0) {
          read(places_, own.start + entry, vectors.size(), block.targets + block.size);
          (this->*keep)(own, vectors, share.slots, block);
        }
        AppendEach(own, {vectors.end, part.end}, share.slots, block);
        entry = part.end;
        if (block.size > Block::kCapacity * 3 / 4) flush();
      }
    }
    if (block.size > 0) flush();
  }

 private:
  using V = simd::Vec<int64_t>;
  using Unsigned = simd::Vec<uint64_t>;
  static constexpr int kLanes = simd::kLanes<int64_t>;

  struct Item {
    int64_t start, first_target, first_source;
  };

  bool HasAdjacentItems() const {
    return places_.coordinates.items == places_.batch &&
           updates_.items == (source_step_ == 0 ? 1 : places_.batch);
  }

  // How many items on from the first of a run an entry is.
  int64_t LaterItems(int64_t entry) const {
    return entry < places_.entries ? 0 : entry / places_.entries;
  }

  JAXMASK_INLINE void AppendEach(Item item, Range entries, Range slots, Block& block) const {
    int64_t size = block.size;
    for (int64_t entry = entries.begin; entry < entries.end; ++entry) {
      const int64_t slot = places_.SlotAfter(item.start, entry);
      block.targets[size] = item.first_target + LaterItems(entry) * places_.slots + slot;
      block.sources[size] = item.first_source + entry * source_step_;
      size += static_cast<uint64_t>(slot - slots.begin) < static_cast<uint64_t>(slots.size());
    }
    block.size = size;
  }

  // Turns the places of these entries, which follow the block's end, into its next updates. Without
  // kGeneral, there is one item, and a place is its own slot.
  template <bool kGeneral>
  void KeepOwn(Item item, Range entries, Range slots, Block& block) const {
    const int64_t columns = places_.columns, step = source_step_ * kLanes;
    const int64_t column_step = kGeneral ? kLanes % columns : 0;
    const V positions = simd::Iota<int64_t>() + entries.begin;
    V column = kGeneral && columns > 1 ? positions % columns : V{};
    V source = positions * source_step_ + item.first_source;
    const int64_t period = places_.entries, rows = places_.slots;
    const int64_t entry_step = kGeneral ? kLanes % period : 0,
                  target_step = kGeneral ? kLanes / period * rows : 0;
    V own_entry = positions, first_target = V{} + item.first_target;
    if (kGeneral && entries.end > period)
      own_entry %= period, first_target += positions / period * rows;

    const bool owns_all = slots.size() == rows;  // or the branch below would be a guess
    int64_t size = block.size;
    const int64_t *place = block.targets + size, *const end = place + entries.size();
    for (; place < end; place += kLanes, source += step) {
      auto slot = simd::LoadAs<Unsigned>(place);
      if (kGeneral && columns > 1) {
        slot = slot * columns + Unsigned(column);
        column = Places::Wrap(column + (column_step - columns), columns);
      }
      const simd::Bits valid =
          simd::LessBits(slot - slots.begin, simd::Splat<uint64_t>(slots.size()));
      if (owns_all && valid == simd::FirstBits(kLanes)) [[likely]] {
        simd::Store(block.targets + size, V(slot) + first_target);
        simd::Store(block.sources + size, source);
      } else {
        simd::CompressStore(block.targets + size, V(slot) + first_target, valid);
        simd::CompressStore(block.sources + size, source, valid);
      }
      size += std::popcount(valid);
      if constexpr (kGeneral) {
        const auto carries = (own_entry += entry_step) >= period;
        own_entry = carries ? own_entry - period : own_entry;
        first_target = (carries ? first_target + rows : first_target) + target_step;
      }
    }
    block.size = size;
  }

  const Places& places_;
  const Operand& updates_;
  const int64_t source_step_;
};

}  // namespace jaxmask
