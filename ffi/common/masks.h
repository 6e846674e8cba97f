// The mask kernels' contract. jaxmask/_primitives/masks.py gives the shapes and their meaning.
#pragma once

#include "common/operand.h"

namespace jaxmask {

// Mask entries that share one running count. Must equal TILE in jaxmask/_primitives/masks.py.
inline constexpr int64_t kMaskTile = 4096;

struct TiledMask {
  int64_t batch;
  int64_t length;
  Operand flags;  // [length] bytes; nonzero is true
  Operand ends;   // [tiles] trues up to the end of each tile

  JAXMASK_INLINE int64_t tiles() const { return length == 0 ? 1 : CeilDiv(length, kMaskTile); }

  JAXMASK_INLINE Range Tile(int64_t tile) const {
    return {tile * kMaskTile, Clamp((tile + 1) * kMaskTile, 0, length)};
  }

  // Trues before a tile, but at most `limit`. Clamped, because the padding of an uneven shard
  // holds arbitrary counts.
  JAXMASK_INLINE int64_t RankOfTile(int64_t item, int64_t tile, int64_t limit) const {
    return tile == 0 ? 0 : Clamp(Integers(ends, item)[tile - 1], 0, limit);
  }

  // The places of a result of `size` rows that no true fills.
  JAXMASK_INLINE Range Padding(int64_t item, int64_t size) const {
    return {RankOfTile(item, tiles(), size), size};
  }
};

struct ExpandProblem {
  TiledMask mask;
  int64_t row_bytes;
  int64_t source_rows;
  Operand x;  // empty for zeros; may be the same buffer as `out`
  Operand source;
  Operand out;
};

struct CompactProblem {
  TiledMask mask;
  int64_t row_bytes;
  int64_t size;
  Operand x;
  Operand out;
  int64_t padding;  // an element's bits; 0 unless a row is one real element
};

struct LocateProblem {
  TiledMask mask;
  int64_t size;
  Operand out;
  int64_t padding;
};

void CountTiles(const TiledMask& mask, Device& device);  // writes mask.ends
void Expand(const ExpandProblem& problem, Device& device);
void Compact(const CompactProblem& problem, Device& device);
void Locate(const LocateProblem& problem, Device& device);

}  // namespace jaxmask
