// Picks a selection algorithm by the shape, and shares the rows among threads.
#include "cpu/select/row_selector.h"
#include "cpu/select/short_rows.h"

namespace jaxmask {
namespace {

// Selecting from a row takes about this many times as long as moving it.
constexpr int64_t kWorkPerByte = 2;

// Columns to take together, so that a cache line of the input is not fetched once for each.
// Panels of long columns are narrow, to keep the scratch a small share of the input.
template <typename Key>
int64_t PanelWidth(const Rows& rows, int64_t threads) {
  const int64_t row_bytes = rows.length * sizeof(Key);
  const int64_t affordable = std::max(kNearBytes / row_bytes, rows.count() / (5 * threads));
  return Clamp(affordable, 1, std::min<int64_t>(rows.columns, 128 / sizeof(Key)));
}

// Turns adjacent columns into rows of keys, `stride` apart. Returns whether any has a NaN.
template <typename Key>
bool ReadPanel(const KeyReader<Key>& reader, Range columns, Key* panel, int64_t stride) {
  constexpr int kLanes = simd::kLanes<Key>;
  const Rows& rows = reader.rows();
  // Reading some neighbours too lets a narrow panel use whole vectors.
  const int64_t width = std::max(columns.size(), std::min<int64_t>(rows.columns, kLanes));
  const int64_t first = std::min(columns.begin, rows.columns - width);
  const int64_t step = std::max<int64_t>(kBlockKeys / width / kLanes, 1) * kLanes;
  alignas(64) Key block[2 * kBlockKeys + 2 * kLanes];
  bool has_nan = false;
  for (int64_t line = 0; line < rows.length; line += step) {
    const int64_t lines = std::min(step, rows.length - line);
    has_nan |= reader.Read({line * rows.columns + first, width, lines, rows.columns}, block, width);
    for (int64_t i = 0; i < lines; i += kLanes) {
      for (int64_t j = 0; j < columns.size(); j += kLanes) {
        simd::TransposeSquare(block + i * width + (columns.begin - first) + j, width,
                              panel + j * stride + line + i, stride, columns.size() - j);
      }
    }
  }
  return has_nan;
}

template <typename Key>
void SelectRowByRow(const SelectProblem& p, const Device& device) {
  const Rows& rows = p.rows;
  const int64_t threads = device.threads();
  const int64_t width = PanelWidth<Key>(rows, threads), panels = CeilDiv(rows.columns, width);
  const int64_t units = rows.batch * panels;
  // An odd number of vectors, or the rows of a panel would compete for the same cache sets.
  const int64_t stride = (CeilDiv(rows.length, simd::kLanes<Key>) | 1) * simd::kLanes<Key>;
  const Device& within_row =
      units < 4 * threads && units % threads != 0 ? device : Device::Serial();

  const int64_t unit_bytes = kWorkPerByte * width * (rows.length + 16 * p.slots) * sizeof(Key);
  // Tasks are few enough that their scratch is worth allocating.
  const int64_t task_bytes = std::min(unit_bytes, kTaskBytes / CeilDiv(units, 16 * threads) + 1);
  device.ParallelRanges(units, task_bytes, [&](Range range) {
    RowSelector<Key> selector(p, within_row);
    Scratch<Key> panel;
    for (int64_t unit = range.begin; unit < range.end; ++unit) {
      const int64_t item = unit / panels, first = unit % panels * width;
      const KeyReader<Key> reader(rows, item);
      if (width == 1) {
        selector.Run({reader, first, rows.length}, item);
        continue;
      }
      const Range columns{first, std::min(rows.columns, first + width)};
      const bool any_nan = ReadPanel(reader, columns, panel.Reserve(width * stride), stride);
      for (int64_t i = 0; i < columns.size(); ++i) {
        const Key* keys = panel.data() + i * stride;
        const bool has_nan =
            any_nan && p.propagate_nan &&
            positions::CountEqual(keys, rows.length, static_cast<Key>(rows.codec.nan_key())) > 0;
        selector.Run({reader, first + i, rows.length, keys, has_nan}, item);
      }
    }
  });
}

}  // namespace

void Select(const SelectProblem& p, Device& device) {
  PreferHugePages(p.values);
  PreferHugePages(p.indices);
  DispatchKey(p.values.width, [&]<typename Key>(Key) {
    ShortRows<Key>::Suits(p) ? ShortRows<Key>(p).Run(device) : SelectRowByRow<Key>(p, device);
  });
}

}  // namespace jaxmask
