// Picks a selection kernel by the rows' length.
#include "cuda/select/long_rows.h"
#include "cuda/select/on_chip.h"

namespace jaxmask {
namespace {

template <typename Word>
__global__ void __launch_bounds__(kThreads, kRowTileBlocks)
    MarkKernel(MarkProblem p, int64_t tiles) {
  for (int64_t work = blockIdx.x; work < p.rows.batch * tiles; work += gridDim.x) {
    const Row<Word> row(p.rows, work / tiles);
    const auto [key, position] = p.Cut<typename Row<Word>::Signed>(row.item);
    if (position < 0) continue;
    const TagOf<Word> cut = row.MakeTag(row.ToWord(key), position);
    uint8_t* const out = p.out.Item<uint8_t>(row.item);
    const RowTile<Word> tile(row, work % tiles * RowTile<Word>::kLength);
    tile.ForEachPosition(tile.AtMost(cut), [&](Word marked) { out[marked] = 1; });
  }
}

// Elements that one thread counts.
constexpr int64_t kTallyItems = 64;

// `lanes` threads share a row, and adjacent threads read adjacent elements.
__global__ void __launch_bounds__(kThreads) TallyKernel(Rows rows, Operand counts, int64_t lanes) {
  const bool warp_per_row = rows.columns == 1 && lanes % kWarp == 0;
  for (int64_t work = GridThread(); work < rows.count() * lanes; work += GridThreads()) {
    const int64_t line = work / rows.columns;
    const int64_t index = line / lanes * rows.columns + work % rows.columns;
    const Row<uint64_t> row(rows, index);
    int count = 0;
    row.WithElements([&](const auto* x) {
      for (int64_t i = line % lanes; i < rows.length; i += lanes) {
        count += (rows.where.empty() || row.Where()[i * rows.columns] != 0) &&
                 !rows.codec.IsNan(rows.codec.Encode<int64_t>(x[i * rows.columns]));
      }
    });
    if (warp_per_row) count = WarpSum(count);
    if (!warp_per_row || LaneId() == 0) AtomicCount(counts, index, count);
  }
}

}  // namespace

void Select(const SelectProblem& p, Device& device) {
  DispatchWord(p.rows, [&]<typename Word>(Word) {
    if (SelectOnChip<Word, ThreadTeam, 4, 10, 16, 32>(p, device)) return;
    if (SelectOnChip<Word, WarpTeam, 2, 4, 8, 16, 32>(p, device)) return;
    if (SelectOnChip<Word, BlockTeam, 8, 16, 32>(p, device)) return;
    SelectLongRows<Word>(p, device);
  });
}

void Mark(const MarkProblem& p, Device& device) {
  device.Fill(p.out.data, 0, p.out.items * p.out.item_bytes);
  DispatchWord(p.rows, [&]<typename Word>(Word) {
    const int64_t tiles = CeilDiv(p.rows.length, RowTile<Word>::kLength);
    Launch(device, MarkKernel<Word>, p.rows.batch * tiles, p, tiles);
  });
}

void Tally(const Rows& rows, const Operand& counts, Device& device) {
  int64_t lanes = CeilDiv(rows.length, kTallyItems);
  if (rows.columns == 1 && lanes > 1) lanes = CeilDiv(lanes, kWarp) * kWarp;
  Launch(device, TallyKernel, CeilDiv(rows.count() * lanes, kThreads), rows, counts, lanes);
}

}  // namespace jaxmask
