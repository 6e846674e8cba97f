// Shares a scatter's batch among threads, and chooses where its updates accumulate: in the result,
// in a wider copy of it, or in a wider copy of only the rows that they address.
#include "cpu/scatter/pass.h"

namespace jaxmask {
namespace {

// Calls body(items, device): on tasks of whole items, or on each item with all the threads.
template <typename Body>
void ForEachItems(int64_t batch, int64_t item_cost, const Device& device, Body body) {
  if (batch * item_cost <= kTaskBytes) return body(Range{0, batch}, Device::Serial());
  const int64_t threads = device.threads();
  if (item_cost > 4 * kTaskBytes && batch < 4 * threads && batch % threads != 0) {
    for (int64_t item = 0; item < batch; ++item) body(Range{item, item + 1}, device);
    return;
  }
  device.ParallelRanges(batch, item_cost, [&](Range items) { body(items, Device::Serial()); });
}

Operand OneRow(void* data) { return {static_cast<std::byte*>(data), 0, 1, 1, 0}; }

class Scatterer {
 public:
  Scatterer(const ScatterProblem& problem, const Arithmetic& arithmetic, const Device& device)
      : p_(problem),
        arithmetic_(arithmetic),
        device_(device),
        wide_row_bytes_(p_.width * arithmetic.wide_bytes) {}

  void Run(Range items) {
    if (p_.x.data != p_.out.data || p_.x.empty()) CopyX(items);
    if (p_.places.entries == 0) return;
    if (arithmetic_.widen == nullptr) return Accumulate(p_.places, items, p_.out.Item(items.begin));
    // Looking a row up costs about as much as converting this many elements.
    constexpr int64_t kLookupElements = 16;
    if (p_.places.slots * p_.width <= p_.places.entries * (p_.width + kLookupElements)) {
      return RunOnAllRows(items);
    }
    for (int64_t item = items.begin; item < items.end; ++item) RunOnAddressedRows(item);
  }

 private:
  void CopyX(Range items) const {
    const int64_t run = p_.x.empty() || p_.x.items == p_.places.batch ? items.size() : 1;
    for (int64_t item = items.begin; item < items.end; item += run) {
      device_.ParallelRanges(run * p_.out.item_bytes, 1, [&](Range bytes) {
        std::byte* const to = p_.out.Item(item) + bytes.begin;
        p_.x.empty() ? std::memset(to, 0, bytes.size())
                     : std::memcpy(to, p_.x.Item(item) + bytes.begin, bytes.size());
      });
    }
  }

  void Accumulate(const Places& places, Range items, std::byte* targets) {
    if (!p_.include_self) {
      const Operand identity = OneRow(identity_row_.Reserve(wide_row_bytes_));
      arithmetic_.FillWithIdentity(identity.data, p_.width);
      const Arithmetic set =
          ArithmeticFor({ElementType::kUnsigned, arithmetic_.wide_bytes}, Reduction::kSet);
      Pass(places, identity, 0, p_.width, set).Run(items, targets, device_);
    }
    Pass(places, p_.updates, p_.update_step(), p_.width, arithmetic_).Run(items, targets, device_);
    if (arithmetic_.average != nullptr) DivideByCounts(places, items, targets);
  }

  void DivideByCounts(const Places& places, Range items, std::byte* sums) {
    const int64_t rows = items.size() * places.slots;
    int64_t one = 1, *const counts = counts_.Reserve(rows);
    std::fill_n(counts, rows, p_.include_self);
    const Arithmetic add = ArithmeticFor({ElementType::kUnsigned, sizeof(one)}, Reduction::kAdd);
    Pass(places, OneRow(&one), 0, 1, add).Run(items, reinterpret_cast<std::byte*>(counts), device_);
    device_.ParallelRanges(rows, wide_row_bytes_ + 8, [&](Range part) {
      arithmetic_.average(sums + part.begin * wide_row_bytes_, counts + part.begin, part.size(),
                          p_.width);
    });
  }

  void RunOnAllRows(Range items) {
    const int64_t count = items.size() * p_.places.slots * p_.width;
    const int narrow_bytes = p_.type.width, wide_bytes = arithmetic_.wide_bytes;
    std::byte *const out = p_.out.Item(items.begin), *const wide =
                                                         wide_.Reserve(count * wide_bytes);
    device_.ParallelRanges(count, wide_bytes, [&](Range r) {
      arithmetic_.widen(p_.type, out + r.begin * narrow_bytes, wide + r.begin * wide_bytes,
                        r.size());
    });
    Accumulate(p_.places, items, wide);
    device_.ParallelRanges(count, wide_bytes, [&](Range r) {
      arithmetic_.narrow(p_.type, wide + r.begin * wide_bytes, out + r.begin * narrow_bytes,
                         r.size());
    });
  }

  // Time and memory follow the updates here, however large x is.
  void RunOnAddressedRows(int64_t item) {
    const Places renumbered = Renumber(item);
    if (renumbered.slots == 0) return;
    std::byte* const out = p_.out.Item(item);
    std::byte* const wide = wide_.Reserve(renumbered.slots * wide_row_bytes_);
    const auto for_each_row = [&](auto body) {
      device_.ParallelRanges(renumbered.slots, wide_row_bytes_ + 64, [&](Range rows) {
        for (int64_t i = rows.begin; i < rows.end; ++i) {
          body(out + addressed_[i] * p_.row_bytes(), wide + i * wide_row_bytes_);
        }
      });
    };
    for_each_row([&](auto* row, auto* own) { arithmetic_.widen(p_.type, row, own, p_.width); });
    Accumulate(renumbered, {item, item + 1}, wide);
    for_each_row([&](auto* row, auto* own) { arithmetic_.narrow(p_.type, own, row, p_.width); });
  }

  // Lists an item's distinct slots in addressed_, and returns coordinates into that list.
  Places Renumber(int64_t item) {
    const int64_t entries = p_.places.entries;
    const int bits = std::bit_width(static_cast<uint64_t>(entries)) + 1;
    const uint64_t cells = uint64_t{1} << bits;
    int64_t* const numbers = numbers_.Reserve(entries + cells);
    int64_t* const table = numbers + entries;
    std::fill_n(table, cells, -1);
    addressed_.clear();
    const std::byte* const coordinates = p_.places.coordinates.Item(item);
    for (int64_t entry = 0; entry < entries; ++entry) {
      const int64_t slot = p_.places.Slot(coordinates, entry);
      numbers[entry] = entries;  // out of range
      if (slot < 0) continue;
      PrefetchAt(p_.out.Item(item), slot * p_.row_bytes());
      uint64_t cell = Hash(slot) >> (64 - bits);
      while (table[cell] >= 0 && addressed_[table[cell]] != slot) cell = (cell + 1) & (cells - 1);
      if (table[cell] < 0) table[cell] = addressed_.size(), addressed_.push_back(slot);
      numbers[entry] = table[cell];
    }
    const int64_t count = addressed_.size();
    const Operand view{reinterpret_cast<std::byte*>(numbers), 0, 1, 1, sizeof(int64_t)};
    return {1, entries, count, 1, 1, {count}, view};
  }

  const ScatterProblem& p_;
  const Arithmetic& arithmetic_;
  const Device& device_;
  const int64_t wide_row_bytes_;
  Scratch<std::byte> wide_, identity_row_;
  Scratch<int64_t> counts_, numbers_;
  std::vector<int64_t> addressed_;
};

template <typename T>
void PrecedingProducts(const ScatterProblem& p, Range items) {
  const T one = Identity<T>(Reduction::kMultiply);
  const int64_t width = p.width, size = p.places.slots * width;
  Scratch<T> scratch;
  T* const products = scratch.Reserve(size);
  for (int64_t item = items.begin; item < items.end; ++item) {
    std::fill_n(products, size, one);
    const T* update = p.updates.Item<T>(item);
    T* out = p.out.Item<T>(item);
    for (int64_t entry = 0; entry < p.places.entries; ++entry, update += width, out += width) {
      const int64_t slot = p.places.Slot(item, entry);
      if (slot < 0) {
        std::fill_n(out, width, one);
        continue;
      }
      T* const product = products + slot * width;
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) out[i] = product[i], product[i] = product[i] * update[i];
    }
  }
}

// Coordinates are compared in periods of whole entries and whole vectors.
template <typename Index>
int64_t CountOutside(const Places& places, const Index* coordinates, Range entries) {
  constexpr int kLanes = simd::kLanes<Index>;
  using Unsigned = std::make_unsigned_t<Index>;
  const int depth = places.depth;
  Unsigned lengths[kMaxDepth * kLanes];
  for (int i = 0; i < depth * kLanes; ++i) lengths[i] = places.lengths[i % depth];
  const Unsigned* at = reinterpret_cast<const Unsigned*>(coordinates) + entries.begin * depth;
  int64_t left = entries.size() * depth, outside = left;
  for (int phase = 0; left > 0; left -= kLanes, at += kLanes) {
    PrefetchAt(at, kPrefetchBytes);
    const auto length = simd::Load(lengths + phase * kLanes);
    phase = phase + 1 == depth ? 0 : phase + 1;
    outside -= std::popcount(
        left >= kLanes ? simd::LessBits(simd::Load(at) + length, length + length)
                       : simd::LessBits(simd::LoadFirst(at, left) + length, length + length) &
                             simd::FirstBits(left));
  }
  return outside;
}

}  // namespace

void Scatter(const ScatterProblem& p, Device& device) {
  const bool in_place = p.x.data == p.out.data && !p.x.empty();
  if (!in_place) PreferHugePages(p.out);
  const Arithmetic arithmetic = ArithmeticFor(p.type, p.reduction);
  const int64_t cost = Pass::Cost(p.places, p.row_bytes()) + (in_place ? 0 : p.out.item_bytes);
  ForEachItems(p.places.batch, cost, device, [&](Range items, const Device& within) {
    Scatterer(p, arithmetic, within).Run(items);
  });
}

void Preceding(const ScatterProblem& p, Device& device) {
  PreferHugePages(p.out);
  DispatchInexact(p.type, [&]<typename Format>(Format) {
    const int64_t cost = Pass::Cost(p.places, p.row_bytes()) + p.places.slots * p.row_bytes();
    device.ParallelRanges(p.places.batch, cost,
                          [&](Range items) { PrecedingProducts<typename Format::Wide>(p, items); });
  });
}

void CountInvalid(const Places& places, const Operand& counts, Device& device) {
  const int64_t entry_bytes = places.depth * places.coordinates.width;
  // Reading is cheap next to waking a thread, so tasks are several times the usual size.
  const int64_t entry_cost = CeilDiv(entry_bytes, 4);
  ForEachItems(
      places.batch, places.entries * entry_cost + 64, device,
      [&](Range items, const Device& within) {
        for (int64_t item = items.begin; item < items.end; ++item) {
          std::atomic<int64_t> total = 0;
          within.ParallelRanges(places.entries, entry_cost, [&](Range entries) {
            total += places.coordinates.width == 4
                         ? CountOutside(places, places.coordinates.Item<int32_t>(item), entries)
                         : CountOutside(places, places.coordinates.Item<int64_t>(item), entries);
          });
          Integers(counts, item).Set(0, total);
        }
      });
}

}  // namespace jaxmask
