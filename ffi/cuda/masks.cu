// Mask kernels. A block takes one tile of the mask and ranks its trues in shared memory, starting
// from the tile's running count. No block waits for another, and nothing of full size is scanned.
#include "common/masks.h"

#include "cuda/block.h"

namespace jaxmask {
namespace {

// Mask entries that one thread ranks: one vector's worth.
constexpr int kGroup = kVectorBytes;
static_assert(kGroup * kThreads == kMaskTile);

// Running counts that one thread sums in a step of the scan. Odd, to spread over the banks.
constexpr int kScanItems = Tuned(33, 3);

// Bytes of rows that one block copies. More spreads the cost of ranking the tile; less gives a
// small input more blocks.
constexpr int64_t kSliceBytes = Tuned(64 << 10, 16 << 10);

__device__ __forceinline__ unsigned NonzeroBytes(const Vector<uint8_t>& flags) {
  Vector<uint32_t> words;
  memcpy(&words, &flags, kVectorBytes);
  unsigned bits = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t word = words.lanes[i];
    const uint32_t high_bits = (((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080;
    bits |= (high_bits * 0x00204081) >> 28 << (4 * i);  // gathers the four into the top nibble
  }
  return bits;
}

// One warp counts each tile.
__global__ void __launch_bounds__(kThreads) CountKernel(TiledMask mask) {
  const int64_t tiles = mask.tiles();
  for (int64_t i = GridThread() / kWarp; i < mask.batch * tiles; i += GridThreads() / kWarp) {
    const int64_t item = i / tiles, tile = i % tiles;
    const Range rows = mask.Tile(tile);
    const uint8_t* flags = mask.flags.Item<uint8_t>(item) + rows.begin;
    int count = 0;
    ForEachAligned(
        flags, rows.size(), LaneId(), kWarp, [&](int j) { count += flags[j] != 0; },
        [&](int, const Vector<uint8_t>& vector) { count += __popc(NonzeroBytes(vector)); });
    count = WarpSum(count);
    if (LaneId() == 0) Integers(mask.ends, item).Set(tile, count);
  }
}

// One block turns an item's counts into running counts. They pass through shared memory, so that
// its reads and writes coalesce.
template <typename T>
__global__ void __launch_bounds__(kThreads) ScanKernel(TiledMask mask) {
  constexpr int kStep = kThreads * kScanItems;
  struct Counts {
    int of[kStep];
  };
  int* const counts = Shared<Counts>().of;
  const int64_t tiles = mask.tiles();
  for (int64_t item = blockIdx.x; item < mask.batch; item += gridDim.x) {
    T carry = 0;
    for (int64_t base = 0; base < tiles; base += kStep) {
      T* const ends = mask.ends.Item<T>(item) + base;
      const int size = min(tiles - base, int64_t{kStep}), thread = Thread();
      int own[kScanItems], sum = 0;
#pragma unroll
      for (int i = 0; i < kScanItems; ++i) {
        own[i] = i * kThreads + thread < size ? ends[i * kThreads + thread] : 0;
      }
#pragma unroll
      for (int i = 0; i < kScanItems; ++i) counts[i * kThreads + thread] = own[i];
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kScanItems; ++i) own[i] = sum += counts[thread * kScanItems + i];
      const Prefix<int> prefix = BlockPrefixSum(sum);
#pragma unroll
      for (int i = 0; i < kScanItems; ++i) counts[thread * kScanItems + i] = prefix.before + own[i];
      __syncthreads();
#pragma unroll 4
      for (int i = thread; i < size; i += kThreads) ends[i] = carry + counts[i];
      carry += prefix.total;
    }
  }
}

// A tile of the mask, ranked. Every thread of the block must construct it, and must pass a barrier
// between its last use and the next tile.
class RankedTile {
 public:
  // Only the trues of rank below `limit` count as chosen.
  __device__ RankedTile(const TiledMask& mask, int64_t item, int64_t tile, int64_t limit)
      : groups_(Shared<Groups>()) {
    const Range range = mask.Tile(tile);
    first_row = range.begin;
    rows = range.size();
    first_rank = mask.RankOfTile(item, tile, limit);

    const int begin = Thread() * kGroup;
    const uint8_t* flags = mask.flags.Item<uint8_t>(item) + first_row;
    unsigned bits = 0;
    if (begin + kGroup <= rows && Misalignment(flags) == 0) {
      bits = NonzeroBytes(LoadVector(flags + begin));
    } else {
      for (int i = 0; i < min(kGroup, rows - begin); ++i) bits |= (flags[begin + i] != 0) << i;
    }
    const Prefix<int> prefix = BlockPrefixSum<int>(__popc(bits));
    chosen = Clamp(prefix.total, 0, limit - first_rank);
    while (bits != 0 && prefix.before + __popc(bits) > chosen) bits ^= 0x80000000u >> __clz(bits);
    groups_.rank_and_bits[Thread()] = prefix.before << kGroup | bits;
    __syncthreads();
  }

  // Whether `row` is chosen in bit 0, and the rest of its group in the bits above.
  __device__ unsigned BitsFrom(int row) const {
    return (groups_.rank_and_bits[row / kGroup] & 0xffff) >> row % kGroup;
  }

  __device__ int Rank(int row) const {
    const unsigned group = groups_.rank_and_bits[row / kGroup];
    return (group >> kGroup) + __popc(group & ((1u << row % kGroup) - 1));
  }

  int64_t first_row, first_rank;
  int rows, chosen;

 private:
  struct Groups {
    unsigned rank_and_bits[kThreads];
  };
  Groups& groups_;
};

// Shared memory for a tile's chosen elements, as misaligned as their place in global memory, so
// that whole vectors can move between the two.
template <typename T>
__device__ __forceinline__ T* StagingFor(const T* global) {
  struct alignas(kVectorBytes) Staging {
    T elements[kMaskTile + Vector<T>::kSize];
  };
  return Shared<Staging>().elements + Misalignment(global) / sizeof(T);
}

template <typename T>
__device__ __forceinline__ void BlockCopy(T* to, const T* from, int count) {
  ForEachAligned(
      from, count, Thread(), kThreads, [&](int i) { to[i] = from[i]; },
      [&](int i, const Vector<T>& vector) { StoreVector(to + i, vector); });
}

// Vectors that each thread holds of a full tile.
template <typename T>
constexpr int kTileVectors = kGroup / Vector<T>::kSize;

template <typename T>
__device__ __forceinline__ int VectorRow(int index) {
  return (index * kThreads + Thread()) * Vector<T>::kSize;
}

template <typename T>
__global__ void __launch_bounds__(kThreads, BlocksHolding(kGroup * sizeof(T)))
    ExpandElementsKernel(ExpandProblem p) {
  const int64_t tiles = p.mask.tiles();
  for (int64_t work = blockIdx.x; work < p.mask.batch * tiles; work += gridDim.x) {
    const int64_t item = work / tiles;
    const Range rows = p.mask.Tile(work % tiles);
    const T* x = p.x.empty() ? nullptr : p.x.Item<T>(item) + rows.begin;
    T* out = p.out.Item<T>(item) + rows.begin;
    const bool vectors = rows.size() == kMaskTile && (Misalignment(x) | Misalignment(out)) == 0;

    // Loaded first, so that they are in flight while the tile is ranked.
    Vector<T> values[kTileVectors<T>] = {};
    if (vectors && x != nullptr) {
#pragma unroll
      for (int v = 0; v < kTileVectors<T>; ++v) values[v] = LoadVector(x + VectorRow<T>(v));
    }
    const RankedTile tile(p.mask, item, work % tiles, p.source_rows);
    const T* source = p.source.Item<T>(item) + tile.first_rank;
    T* staged = StagingFor(source);
    BlockCopy(staged, source, tile.chosen);
    __syncthreads();

    if (vectors) {
#pragma unroll
      for (int v = 0; v < kTileVectors<T>; ++v) {
        const int row = VectorRow<T>(v);
        const unsigned bits = tile.BitsFrom(row) & ((1u << Vector<T>::kSize) - 1);
        int rank = tile.Rank(row);
#pragma unroll
        for (int i = 0; i < Vector<T>::kSize; ++i) {
          if (bits >> i & 1) values[v].lanes[i] = staged[rank++];
        }
        if (bits != 0 || x != out) StoreVector(out + row, values[v]);
      }
    } else {
      for (int row = Thread(); row < tile.rows; row += kThreads) {
        out[row] = tile.BitsFrom(row) & 1 ? staged[tile.Rank(row)] : x != nullptr ? x[row] : T{0};
      }
    }
    __syncthreads();
  }
}

// With an empty p.x, this gathers positions instead of elements.
template <typename T>
__global__ void __launch_bounds__(kThreads, BlocksHolding(kGroup * sizeof(T)))
    CompactElementsKernel(CompactProblem p) {
  const int64_t tiles = p.mask.tiles();
  for (int64_t work = blockIdx.x; work < p.mask.batch * tiles; work += gridDim.x) {
    const int64_t item = work / tiles;
    const RankedTile tile(p.mask, item, work % tiles, p.size);
    const T* x = p.x.empty() ? nullptr : p.x.Item<T>(item) + tile.first_row;
    T* out = p.out.Item<T>(item);
    T* staged = StagingFor(out + tile.first_rank);

    if (x != nullptr && tile.rows == kMaskTile && Misalignment(x) == 0) {
      Vector<T> values[kTileVectors<T>] = {};
      unsigned bits[kTileVectors<T>];
#pragma unroll
      for (int v = 0; v < kTileVectors<T>; ++v) {
        bits[v] = tile.BitsFrom(VectorRow<T>(v)) & ((1u << Vector<T>::kSize) - 1);
        if (bits[v] != 0) values[v] = LoadVector(x + VectorRow<T>(v));
      }
#pragma unroll
      for (int v = 0; v < kTileVectors<T>; ++v) {
        int rank = tile.Rank(VectorRow<T>(v));
#pragma unroll
        for (int i = 0; i < Vector<T>::kSize; ++i) {
          if (bits[v] >> i & 1) staged[rank++] = values[v].lanes[i];
        }
      }
    } else {
      for (int row = Thread(); row < tile.rows; row += kThreads) {
        if (tile.BitsFrom(row) & 1) {
          staged[tile.Rank(row)] = x != nullptr ? x[row] : static_cast<T>(tile.first_row + row);
        }
      }
    }
    __syncthreads();
    BlockCopy(out + tile.first_rank, staged, tile.chosen);

    const Range rest = p.mask.Padding(item, p.size).Piece(work % tiles, tiles);
    for (int64_t i = rest.begin + Thread(); i < rest.end; i += kThreads)
      out[i] = static_cast<T>(p.padding);
    __syncthreads();
  }
}

template <typename Unit>
struct Move {
  Unit* to = nullptr;          // null for no move
  const Unit* from = nullptr;  // null for zeros
};

// How a tile's rows, seen as one run of units, are cut among blocks.
struct Slicing {
  Slicing(const TiledMask& mask, int64_t row_bytes, int unit_bytes)
      : row_units(row_bytes / unit_bytes),
        slices(CeilDiv(Clamp(mask.length, 1, kMaskTile) * row_bytes, kSliceBytes)),
        per_item(mask.tiles() * slices),
        blocks(mask.batch * per_item) {}

  // Makes the moves that move_of(row, column) gives for this thread's units of a slice. There is no
  // division in the loop, and several loads are in flight before the first store.
  template <typename Unit, typename MoveOf>
  __device__ void MoveUnits(const RankedTile& tile, int64_t slice, MoveOf move_of) const {
    constexpr int kInFlight = 4;
    const Range units = Range{0, tile.rows * row_units}.Piece(slice, slices);
    const int row_step = kThreads / row_units, column_step = kThreads % row_units;
    int64_t unit = units.begin + Thread(), column = unit % row_units;
    for (int row = unit / row_units; unit < units.end;) {
      Unit values[kInFlight] = {}, *places[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (unit >= units.end) break;
        const Move<Unit> move = move_of(row, column);
        places[i] = move.to;
        if (move.from != nullptr) values[i] = LoadAligned<Unit>(move.from);
        unit += kThreads, row += row_step, column += column_step;
        if (column >= row_units) column -= row_units, ++row;
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (places[i] != nullptr) StoreAligned(places[i], values[i]);
      }
    }
  }

  int64_t row_units, slices, per_item, blocks;
};

template <typename Unit>
__global__ void __launch_bounds__(kThreads) ExpandRowsKernel(ExpandProblem p, Slicing cut) {
  for (int64_t work = blockIdx.x; work < cut.blocks; work += gridDim.x) {
    const int64_t item = work / cut.per_item, part = work % cut.per_item;
    const RankedTile tile(p.mask, item, part / cut.slices, p.source_rows);
    const Unit* x = p.x.empty() ? nullptr : p.x.Item<Unit>(item);
    const Unit* source = p.source.Item<Unit>(item);
    Unit* out = p.out.Item<Unit>(item);
    cut.MoveUnits<Unit>(tile, part % cut.slices, [&](int row, int64_t column) -> Move<Unit> {
      const int64_t place = (tile.first_row + row) * cut.row_units + column;
      if (tile.BitsFrom(row) & 1) {
        return {out + place, source + (tile.first_rank + tile.Rank(row)) * cut.row_units + column};
      }
      if (x == out) return {};
      return {out + place, x != nullptr ? x + place : nullptr};
    });
    __syncthreads();
  }
}

template <typename Unit>
__global__ void __launch_bounds__(kThreads) CompactRowsKernel(CompactProblem p, Slicing cut) {
  for (int64_t work = blockIdx.x; work < cut.blocks; work += gridDim.x) {
    const int64_t item = work / cut.per_item, part = work % cut.per_item;
    const RankedTile tile(p.mask, item, part / cut.slices, p.size);
    const Unit* x = p.x.Item<Unit>(item);
    Unit* out = p.out.Item<Unit>(item);
    cut.MoveUnits<Unit>(tile, part % cut.slices, [&](int row, int64_t column) -> Move<Unit> {
      if ((tile.BitsFrom(row) & 1) == 0) return {};
      return {out + (tile.first_rank + tile.Rank(row)) * cut.row_units + column,
              x + (tile.first_row + row) * cut.row_units + column};
    });
    const Range rows = p.mask.Padding(item, p.size);
    const Range rest =
        Range{rows.begin * cut.row_units, rows.end * cut.row_units}.Piece(part, cut.per_item);
    for (int64_t i = rest.begin + Thread(); i < rest.end; i += kThreads) {
      StoreAligned(out + i, Unit{});
    }
    __syncthreads();
  }
}

// Calls `elements` if a row is one aligned integer, and otherwise `rows` with its widest unit.
template <typename Elements, typename Rows>
void DispatchRow(int64_t row_bytes, uintptr_t addresses, Elements elements, Rows rows) {
  if (addresses % row_bytes != 0 || !DispatchWidth(row_bytes, elements)) {
    DispatchUnit(addresses | row_bytes, rows);
  }
}

}  // namespace

void CountTiles(const TiledMask& mask, Device& device) {
  Launch(device, CountKernel, CeilDiv(mask.batch * mask.tiles(), kWarps), mask);
  if (mask.tiles() == 1) return;
  Launch(device, mask.ends.width == 4 ? ScanKernel<int32_t> : ScanKernel<int64_t>, mask.batch,
         mask);
}

void Expand(const ExpandProblem& p, Device& device) {
  DispatchRow(
      p.row_bytes, Address(p.x) | Address(p.source) | Address(p.out),
      [&]<typename T>(T) {
        Launch(device, ExpandElementsKernel<T>, p.mask.batch * p.mask.tiles(), p);
      },
      [&]<typename Unit>(Unit) {
        const Slicing cut(p.mask, p.row_bytes, sizeof(Unit));
        Launch(device, ExpandRowsKernel<Unit>, cut.blocks, p, cut);
      });
}

void Compact(const CompactProblem& p, Device& device) {
  DispatchRow(
      p.row_bytes, Address(p.x) | Address(p.out),
      [&]<typename T>(T) {
        Launch(device, CompactElementsKernel<T>, p.mask.batch * p.mask.tiles(), p);
      },
      [&]<typename Unit>(Unit) {
        const Slicing cut(p.mask, p.row_bytes, sizeof(Unit));
        Launch(device, CompactRowsKernel<Unit>, cut.blocks, p, cut);
      });
}

void Locate(const LocateProblem& p, Device& device) {
  const CompactProblem positions{p.mask, p.out.width, p.size, Operand{}, p.out, p.padding};
  DispatchWidth(p.out.width, [&]<typename T>(T) {
    Launch(device, CompactElementsKernel<T>, p.mask.batch * p.mask.tiles(), positions);
  });
}

}  // namespace jaxmask
