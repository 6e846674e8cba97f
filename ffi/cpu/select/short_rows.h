// Many short rows at once: each has a vector lane, and a sorting network orders them all.
#pragma once

#include <vector>

#include "cpu/device.h"
#include "cpu/select/answers.h"
#include "cpu/select/network.h"
#include "cpu/select/positions.h"

namespace jaxmask {

template <typename Key>
class ShortRows {
  using V = simd::Vec<Key>;
  static constexpr int kLanes = simd::kLanes<Key>;

 public:
  static bool Suits(const SelectProblem& p) {
    const bool fills_lanes = p.rows.columns >= kLanes || 2 * p.rows.batch >= kLanes;
    const bool few_positions =
        p.indices.empty() || p.slots <= std::max(kLanes / 2, 4) || p.rows.length <= 2 * kLanes;
    return p.rows.length <= Longest(p) && fills_lanes && few_positions;
  }

  explicit ShortRows(const SelectProblem& problem)
      : p_(problem),
        length_(p_.rows.length),
        across_items_(p_.rows.columns < kLanes),
        shared_ranks_(p_.ranks.items == 1 && p_.rank_columns == 1),
        step_(Clamp(kTileBytes / (length_ * sizeof(Key) * Groups()) / kLanes, 1, kMaxVectors) *
              kLanes),
        width_(step_ * Groups()),
        network_(WantedRanks(), width_) {}

  void Run(const Device& device) const {
    const int64_t per_item = CeilDiv(p_.rows.columns, step_);
    const int64_t tiles = across_items_ ? CeilDiv(p_.rows.batch, step_) : p_.rows.batch * per_item;
    const int64_t keys = length_ * width_;
    device.ParallelRanges(tiles, kWorkPerByte * keys * sizeof(Key), [&](Range range) {
      Scratch<Key> scratch;
      Key* const unsorted = scratch.Reserve(2 * keys + kLanes);
      Key* const sorted = unsorted + keys;
      for (int64_t i = range.begin; i < range.end; ++i) {
        Tile tile{i / per_item, i % per_item * step_, 0, unsorted, sorted};
        if (across_items_) tile.item = i * step_, tile.column = 0;
        across_items_ ? LoadItems(tile) : LoadColumns(tile);
        network_.Sort(tile.unsorted, tile.sorted, width_ - step_ + tile.count);
        for (int64_t slot = 0; slot < p_.slots; ++slot) Answer(tile, slot);
      }
    });
  }

 private:
  // A tile and its sorted copy should share L1.
  static constexpr int64_t kTileBytes = 16 << 10;
  static constexpr int64_t kMaxVectors = 8;
  static constexpr int64_t kManyRows = 128;
  // Sorting takes about this many times as long as moving the same bytes.
  static constexpr int64_t kWorkPerByte = 4;

  // The network's cost for each element grows with the length and falls with the lanes, and each
  // slot's position takes two more passes. A long one is worth building only for many rows.
  static int64_t Longest(const SelectProblem& p) {
    const int64_t for_few = (p.rows.columns >= kLanes ? 16 : 8) * std::max(kLanes, 4);
    if (p.rows.count() < kManyRows) return for_few;
    constexpr int64_t kPositionsPerLane = 28;
    const int64_t for_keys = sizeof(Key) == 8 ? 128 : 224;
    const int64_t for_positions =
        p.indices.empty() ? for_keys : kPositionsPerLane * kLanes / p.slots;
    return std::max(for_few, std::min(for_keys, for_positions));
  }

  // [length, width] keys. With few columns, lanes run over `count` batch items, once for each
  // column. Otherwise they run over `count` columns of one item.
  struct Tile {
    int64_t item, column, count;
    Key* unsorted;
    Key* sorted;
    bool has_nan = false;
  };

  // Runs of `step_` lanes in a line.
  int64_t Groups() const { return across_items_ ? p_.rows.columns : 1; }

  std::vector<char> WantedRanks() const {
    std::vector<char> wanted(length_, !shared_ranks_);
    for (int64_t slot = 0; shared_ranks_ && slot < p_.slots; ++slot) {
      wanted[std::max<int64_t>(p_.Rank(0, slot, 0), 0)] = true;
    }
    return wanted;
  }

  void LoadColumns(Tile& tile) const {
    tile.count = std::min(step_, p_.rows.columns - tile.column);
    const Patch patch{tile.column, tile.count, length_, p_.rows.columns};
    tile.has_nan = KeyReader<Key>(p_.rows, tile.item).Read(patch, tile.unsorted, width_);
  }

  void LoadItems(Tile& tile) const {
    tile.count = std::min(step_, p_.rows.batch - tile.item);
    const int64_t size = length_ * p_.rows.columns;
    const auto is_whole = [&](const Operand& o) { return o.empty() || o.items == p_.rows.batch; };
    const int64_t run = is_whole(p_.rows.x) && is_whole(p_.rows.where) ? tile.count : 1;
    for (int64_t i = 0; i < tile.count; i += run) {
      tile.has_nan |=
          KeyReader<Key>(p_.rows, tile.item + i).Read({0, run * size}, tile.sorted + i * size);
    }
    for (int64_t i = 0; i < tile.count; i += kLanes) {
      for (int64_t j = 0; j < size; j += kLanes) {
        simd::TransposeSquare(tile.sorted + i * size + j, size, tile.unsorted + j * step_ + i,
                              step_, size - j);
      }
    }
  }

  void Answer(const Tile& tile, int64_t slot) const {
    for (int64_t group = 0; group < Groups(); ++group) {
      for (int64_t i = 0; i < tile.count; i += kLanes) {
        AnswerVector(tile, slot, group * step_ + i, across_items_ ? tile.item + i : tile.item,
                     across_items_ ? group : tile.column + i,
                     std::min<int64_t>(kLanes, tile.count - i));
      }
    }
  }

  // Answers `count` adjacent lanes, the first of which is this item and column.
  void AnswerVector(const Tile& tile, int64_t slot, int64_t lane, int64_t item, int64_t column,
                    int count) const {
    const int64_t item_step = across_items_, column_step = !across_items_;
    const KeyCodec codec = p_.rows.codec;
    const auto each_line = [&](auto body) {
      for (int64_t i = 0; i < length_; ++i) body(simd::Load(tile.unsorted + i * width_ + lane));
    };

    V ranks{}, keys{};
    if (shared_ranks_) {
      ranks += static_cast<Key>(p_.Rank(0, slot, 0));
      keys = simd::Load(tile.sorted + std::max<Key>(ranks[0], 0) * width_ + lane);
    } else {
      Key own_ranks[kLanes] = {}, own_keys[kLanes] = {};
      for (int i = 0; i < count; ++i) {
        own_ranks[i] = p_.Rank(item + i * item_step, slot, column + i * column_step);
        own_keys[i] = tile.sorted[std::max<Key>(own_ranks[i], 0) * width_ + lane + i];
      }
      ranks = simd::Load(own_ranks), keys = simd::Load(own_keys);
    }
    const V nan = simd::Splat(static_cast<Key>(codec.nan_key()));
    if (tile.has_nan && p_.propagate_nan)
      each_line([&](V line) { keys = line == nan ? nan : keys; });

    V found{}, below{};
    const simd::Bits ambiguous = simd::EqualBits(keys, nan) |
                                 simd::EqualBits(keys, simd::Splat(static_cast<Key>(codec.flip)));
    if (!p_.indices.empty() || (codec.is_float() && ambiguous != 0)) {
      each_line([&](V line) { below = line < keys ? below + 1 : below; });
      V skip = ranks - below;
      if (p_.propagate_nan) skip = keys == nan ? V{} : skip;
      each_line([&](V line) {
        skip = line == keys ? skip - 1 : skip;
        found = skip >= 0 ? found + 1 : found;
      });
    }

    const auto lanes =
        std::bit_cast<std::array<std::array<Key, kLanes>, 3>>(std::array{ranks, keys, found});
    const AnswerRun run{p_.Place(item, slot, column), across_items_ ? p_.Place(1, 0, 0) : 1, count};
    run.StoreValues(p_, lanes[1]);
    simd::Bits special = simd::LessBits(ranks, V{}) | (codec.is_float() ? ambiguous : 0);
    if (!p_.indices.empty()) {
      run.Store(p_.indices, lanes[2]);
      if (!p_.rows.where.empty()) special |= simd::EqualBits(keys, simd::Splat(kMaxKey<Key>));
    }
    simd::ForEachBit(special & simd::FirstBits(count), [&](int i) {
      const int64_t own_item = item + i * item_step, own_column = column + i * column_step;
      const int64_t rank = lanes[0][i], key = lanes[1][i];
      if (rank < 0) return p_.AnswerMissing(own_item, slot, own_column);
      const bool may_be_absent = key == kMaxKey<Key> && !p_.rows.where.empty();
      p_.Answer(
          own_item, slot, own_column, key,
          may_be_absent ? PresentPosition(own_item, own_column, rank - below[i]) : lanes[2][i]);
    });
  }

  // The lanes cannot tell the greatest integer from an absent element.
  int64_t PresentPosition(int64_t item, int64_t column, int64_t skip) const {
    const KeyReader<Key> reader(p_.rows, item);
    Target<Key> target{skip, 0, kMaxKey<Key>};
    positions::LookUp<Key>({reader, column, length_}, {&target, 1});
    return target.position;
  }

  const SelectProblem& p_;
  const int64_t length_;
  const bool across_items_;
  const bool shared_ranks_;
  const int64_t step_;   // items or columns in a tile
  const int64_t width_;  // lanes in a tile
  const SortingNetwork<Key> network_;
};

}  // namespace jaxmask
