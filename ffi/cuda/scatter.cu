// Picks a scatter kernel: atomics where the order cannot show, and otherwise a sort and a fixed
// tree.
#include "cuda/scatter/atomic.h"
#include "cuda/scatter/fold.h"
#include "cuda/scatter/set.h"

namespace jaxmask {
namespace {

template <typename Unit>
__global__ void __launch_bounds__(kThreads) CopyItemsKernel(Operand x, Operand out) {
  const int64_t units = out.item_bytes / sizeof(Unit);
  for (int64_t i = GridThread(); i < out.items * units; i += GridThreads()) {
    StoreAligned(out.Item<Unit>(0) + i, LoadAligned<Unit>(x.Item<Unit>(i / units) + i % units));
  }
}

template <typename Fold>
void LaunchFold(const Fold& fold, Device& device) {
  const Entries& entries = fold.runs.entries;
  const bool by_key = fold.runs.bounds != nullptr;
  if (!by_key) CopyX(fold.p, device);
  const int64_t rows = by_key ? entries.keys : entries.size;
  Launch(device, FoldKernel<Fold>, entries.Blocks(rows, fold.columns), fold, rows);
}

bool HasVectorRows(const ScatterProblem& p) { return RowLayout(p) % kVectorBytes == 0; }

template <typename Format>
void ScatterBySorting(const ScatterProblem& p, Format format, Device& device) {
  using Wide = typename Format::Wide;
  const Runs runs = SortIntoRuns(p, /*numbered=*/false, device);
  if constexpr (!kIsInteger<Wide>) {
    if (IsProduct(p.reduction)) return LaunchFold(PrepareProducts(p, format, runs, device), device);
  }
  const Wide identity = Identity<Wide>(p.reduction);
  // Only the types of embeddings and activations are worth a second, vector build.
  if constexpr (std::is_same_v<Wide, float> && sizeof(typename Format::Stored) > 1) {
    if (HasVectorRows(p)) {
      constexpr int kLanes = Vector<typename Format::Stored>::kSize;
      return LaunchFold(PrepareFold<kLanes>(p, format, identity, runs, device), device);
    }
  }
  LaunchFold(PrepareFold<1>(p, format, identity, runs, device), device);
}

// On long float32 rows, the fold takes a third of the atomics' time. From this many updated
// elements on, that pays for the sort.
bool SortsFaster(const ScatterProblem& p) {
  constexpr int64_t kLongRowBytes = 256, kManyElements = Tuned(48 << 20, 20000);
  return p.type.kind == ElementType::kFloat && p.type.width == 4 && HasVectorRows(p) &&
         p.row_bytes() >= kLongRowBytes && p.reduction != Reduction::kSubtract &&
         p.places.batch * p.places.entries * p.width >= kManyElements;
}

template <typename T>
__global__ void __launch_bounds__(kThreads) FillKernel(T* out, int64_t count, T value) {
  for (int64_t i = GridThread(); i < count; i += GridThreads()) out[i] = value;
}

// Adjacent threads take adjacent units of a row, and share its coordinates through the cache.
template <typename Unit>
__global__ void __launch_bounds__(kThreads) GatherKernel(GatherProblem p) {
  const int64_t units = p.row_bytes / sizeof(Unit), entries = p.places.entries;
  for (int64_t i = GridThread(); i < p.places.batch * entries * units; i += GridThreads()) {
    const int64_t row = i / units, item = row / entries, slot = p.places.Slot(item, row % entries);
    const Unit unit = slot < 0
                          ? Unit{}
                          : LoadAligned<Unit>(p.x.Item(item) + p.window.Offset(slot) * p.x.width +
                                              i % units * sizeof(Unit));
    StoreAligned(p.out.Item<Unit>(0) + i, unit);
  }
}

// Bad coordinates are rare, so each takes an atomic of its own.
__global__ void __launch_bounds__(kThreads) CountInvalidKernel(Places places, Operand counts) {
  const int64_t per_item = places.entries * places.depth;
  for (int64_t i = GridThread(); i < places.batch * per_item; i += GridThreads()) {
    const int axis = i % places.depth;
    const uint64_t length = places.lengths[axis];
    if (places.Wrapped(i / places.depth, axis) >= length) AtomicCount(counts, i / per_item, 1);
  }
}

}  // namespace

void CopyX(const ScatterProblem& p, Device& device) {
  const int64_t bytes = p.out.items * p.out.item_bytes;
  if (p.x.empty()) return device.Fill(p.out.data, 0, bytes);
  if (p.in_place()) return;
  if (p.x.items == p.out.items) return device.Copy(p.out.data, p.x.data, bytes);
  DispatchUnit(Address(p.x) | Address(p.out) | p.out.item_bytes, [&]<typename Unit>(Unit) {
    Launch(device, CopyItemsKernel<Unit>, CeilDiv(bytes / sizeof(Unit), kThreads), p.x, p.out);
  });
}

void Scatter(const ScatterProblem& p, Device& device) {
  if (p.places.entries == 0) return CopyX(p, device);
  if (!p.has_whole_rows() && !p.in_place()) {
    // The kernels that copy x as they go would miss the rest of each row.
    CopyX(p, device);
    ScatterProblem rest = p;
    rest.x = p.out;
    return Scatter(rest, device);
  }
  if (p.reduction == Reduction::kSet) return SetLast(p, device);
  if (!SortsFaster(p) && ScatterWithAtomics(p, device)) return;
  DispatchFormat(p.type, p.reduction, [&](auto format) { ScatterBySorting(p, format, device); });
}

void Gather(const GatherProblem& p, Device& device) {
  const uintptr_t sizes = p.row_bytes | (p.window.start | p.window.pitch) * p.x.width;
  DispatchUnit(Address(p.x) | Address(p.out) | sizes, [&]<typename Unit>(Unit) {
    Launch(device, GatherKernel<Unit>,
           CeilDiv(p.out.items * p.out.item_bytes / sizeof(Unit), kThreads), p);
  });
}

void Preceding(const ScatterProblem& p, int32_t* exponents, Device& device) {
  DispatchInexact(p.type, [&]<typename Format>(Format format) {
    using T = typename Format::Stored;
    if constexpr (sizeof(T) >= 4) {
      const int64_t count = p.places.batch * p.places.entries * p.width;
      Launch(device, FillKernel<T>, CeilDiv(count, kThreads), p.out.Item<T>(0), count,
             Identity<T>(Reduction::kMultiply));
      device.Fill(exponents, 0, count * sizeof(int32_t));
      const Runs runs = SortIntoRuns(p, /*numbered=*/true, device);
      const auto fold = PrepareProducts(p, format, runs, device);
      const Entries& entries = fold.runs.entries;
      Launch(device, PrecedingKernel<std::remove_const_t<decltype(fold)>>,
             entries.Blocks(entries.size, fold.columns), fold, exponents);
    }
  });
}

void CountInvalid(const Places& places, const Operand& counts, Device& device) {
  const int64_t coordinates = places.batch * places.entries * places.depth;
  Launch(device, CountInvalidKernel, CeilDiv(coordinates, kThreads), places, counts);
}

}  // namespace jaxmask
