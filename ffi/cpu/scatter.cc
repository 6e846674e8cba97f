// Shares a scatter's batch among threads, and chooses where its updates accumulate: in the result,
// in a wider copy of it, or sorted, in a few rows at a time.
#include "cpu/scatter/groups.h"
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

// The bytes of x that cost as much as one of a copy. Writing zeros is several times as fast.
int64_t BytesPerUnit(const ScatterProblem& p) { return p.x.empty() ? 8 : 1; }

Operand OneRow(void* data) { return {static_cast<std::byte*>(data), 0, 1, 1, 0}; }

class Scatterer {
 public:
  Scatterer(const ScatterProblem& problem, const Arithmetic& arithmetic, const Device& device)
      : p_(problem),
        arithmetic_(arithmetic),
        device_(device),
        wide_row_bytes_(p_.width * arithmetic.wide_bytes) {}

  void Run(Range items) {
    const bool sorts = Sorts(), needs_x = !p_.in_place();
    // Tasks follow the updates, so they share the copy well only if most rows have some.
    const bool copies_as_it_goes =
        sorts && needs_x && p_.has_whole_rows() && p_.places.slots <= p_.places.entries;
    if (needs_x && !copies_as_it_goes) CopyX(items);
    if (p_.places.entries == 0) return;
    if (sorts) {
      Groups groups(p_, arithmetic_, copies_as_it_goes);
      for (int64_t item = items.begin; item < items.end; ++item) groups.Run(item, device_);
    } else if (arithmetic_.needs_copy) {
      RunOnCopy(items);
    } else {
      Accumulate(items, p_.out.Item(items.begin));
    }
  }

 private:
  bool Sorts() const {
    // Sorting an update costs about as much as converting this many elements.
    constexpr int64_t kSortElements = 16;
    // Rows of these sizes are long enough to pay for the sort, and many enough to share out.
    constexpr int64_t kLongRow = 512, kLongConvertedRow = 256, kManyUpdates = 1024;
    const Places& places = p_.places;
    if (p_.reduction == Reduction::kSet || !Groups::Fits(places)) return false;
    const bool copies = arithmetic_.needs_copy, counts = arithmetic_.average != nullptr;
    // A copy or a count of all rows would not follow the updates. Without those, sorting sparse
    // updates only scatters their reads.
    const bool is_sparse =
        places.slots * p_.window.pitch > places.entries * (p_.width + kSortElements);
    if (is_sparse) return copies || counts;
    return wide_row_bytes_ >= (copies ? kLongConvertedRow : kLongRow) &&
           places.entries >= kManyUpdates && places.slots * wide_row_bytes_ > 4 * kNearBytes;
  }

  void CopyX(Range items) const {
    const int64_t run = p_.x.empty() || p_.x.items == p_.places.batch ? items.size() : 1;
    for (int64_t item = items.begin; item < items.end; item += run) {
      const int64_t bytes = run * p_.out.item_bytes, unit = BytesPerUnit(p_);
      device_.ParallelRanges(CeilDiv(bytes, unit), 1, [&](Range units) {
        KeepBytes(p_, item, {units.begin * unit, std::min(bytes, units.end * unit)});
      });
    }
  }

  void Accumulate(Range items, std::byte* targets) {
    const Places& places = p_.places;
    if (!p_.include_self) {
      const Operand identity = OneRow(identity_row_.Reserve(wide_row_bytes_));
      arithmetic_.clear(identity.data, p_.width);
      const Arithmetic set =
          ArithmeticFor({ElementType::kUnsigned, arithmetic_.wide_bytes}, Reduction::kSet);
      Pass(places, identity, 0, p_.width, p_.window, set).Run(items, targets, device_);
    }
    Pass(places, p_.updates, p_.update_step(), p_.width, p_.window, arithmetic_)
        .Run(items, targets, device_);
    if (arithmetic_.average != nullptr) DivideByCounts(items, targets);
  }

  void DivideByCounts(Range items, std::byte* sums) {
    const Places& places = p_.places;
    const int64_t rows = items.size() * places.slots;
    int64_t one = 1, *const counts = counts_.Reserve(rows);
    device_.ParallelRanges(rows, sizeof(one), [&](Range part) {
      std::fill(counts + part.begin, counts + part.end, p_.include_self);
    });
    const Arithmetic add = ArithmeticFor({ElementType::kUnsigned, sizeof(one)}, Reduction::kAdd);
    Pass(places, OneRow(&one), 0, 1, {0, 1}, add)
        .Run(items, reinterpret_cast<std::byte*>(counts), device_);
    device_.ParallelRanges(rows, wide_row_bytes_ + 8, [&](Range part) {
      arithmetic_.average(sums + part.begin * wide_row_bytes_, counts + part.begin, part.size(),
                          p_.width);
    });
  }

  void RunOnCopy(Range items) {
    const int64_t count = items.size() * p_.places.slots * p_.window.pitch;
    const int narrow_bytes = p_.type.width, wide_bytes = arithmetic_.wide_bytes;
    std::byte *const out = p_.out.Item(items.begin), *const wide =
                                                         wide_.Reserve(count * wide_bytes);
    device_.ParallelRanges(count, wide_bytes, [&](Range r) {
      arithmetic_.widen(p_.type, out + r.begin * narrow_bytes, wide + r.begin * wide_bytes,
                        r.size());
    });
    Accumulate(items, wide);
    device_.ParallelRanges(count, wide_bytes, [&](Range r) {
      arithmetic_.narrow(p_.type, wide + r.begin * wide_bytes, out + r.begin * narrow_bytes,
                         r.size());
    });
  }

  const ScatterProblem& p_;
  const Arithmetic& arithmetic_;
  const Device& device_;
  const int64_t wide_row_bytes_;
  Scratch<std::byte> wide_, identity_row_;
  Scratch<int64_t> counts_;
};

}  // namespace

void Scatter(const ScatterProblem& p, Device& device) {
  if (!p.in_place()) PreferHugePages(p.out);
  const Arithmetic arithmetic = ArithmeticFor(p.type, p.reduction);
  const int64_t cost =
      Pass::Cost(p.places, p.row_bytes()) + (p.in_place() ? 0 : p.out.item_bytes / BytesPerUnit(p));
  ForEachItems(p.places.batch, cost, device, [&](Range items, const Device& within) {
    Scatterer(p, arithmetic, within).Run(items);
  });
}

}  // namespace jaxmask
