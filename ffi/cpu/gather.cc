// Reads the row of x that each entry addresses.
#include "cpu/device.h"
#include "cpu/scatter/arithmetic.h"

namespace jaxmask {
namespace {

// An item with fewer entries is better decoded together with its neighbours.
constexpr int64_t kManyEntries = 64;

// Reads from less than this overlap well enough by themselves.
constexpr int64_t kPrefetchedBytes = 4 << 20;

// Rows that are one word each. The results lie in order, so the places alone say where to read.
template <typename Word>
void GatherWords(const GatherProblem& p, int64_t item, Range entries) {
  constexpr int kLanes = simd::kLanes<int64_t>, kPiece = 1024, kStep = 8, kAhead = 128;
  const Places& places = p.places;
  const ReadPlaces read = ReadPlacesFor(places);
  const std::byte* const x = p.x.Item(item);
  std::byte* const out = p.out.Item(item);
  const auto load = [=](int64_t slot) __attribute__((always_inline)) {
    return simd::LoadAs<Word>(x + slot * sizeof(Word));
  };
  const auto copy_any = [=](int64_t entry, int64_t slot) __attribute__((always_inline)) {
    const Word word = load(std::max<int64_t>(slot, 0));
    simd::Store(out + entry * sizeof(Word), slot < 0 ? Word{0} : word);
  };
  const bool is_far = p.x.item_bytes > kPrefetchedBytes;
  int64_t first = entries.begin;
  for (int64_t size; (size = std::min<int64_t>(kPiece, entries.end - first) & -kStep) > 0;
       first += size) {
    alignas(64) int64_t slots[kPiece];
    read(places, places.Start(item) + first, size, slots);
    simd::Vec<int64_t> any{};
    for (int64_t i = 0; i < size; i += kLanes) any |= simd::Load(slots + i);
    if (simd::LessBits(any, simd::Vec<int64_t>{}) != 0) {
      for (int64_t i = 0; i < size; ++i) copy_any(first + i, slots[i]);
      continue;
    }
    const auto prefetch = [&](int64_t i) __attribute__((always_inline)) {
      if (!is_far || i >= size) return;
#pragma GCC unroll 8
      for (int j = 0; j < kStep; ++j) PrefetchFar(x, slots[i + j] * sizeof(Word));
    };
    for (int64_t i = 0; i < kAhead; i += kStep) prefetch(i);
    for (int64_t i = 0; i < size; i += kStep) {
      prefetch(i + kAhead);
      [&]<int... kLane>(std::integer_sequence<int, kLane...>) __attribute__((always_inline)) {
        simd::Store(out + (first + i) * sizeof(Word),
                    simd::Vec<Word, kStep>{load(slots[i + kLane])...});
      }(std::make_integer_sequence<int, kStep>{});
    }
  }
  for (; first < entries.end; ++first) copy_any(first, places.Slot(item, first));
}

// A scatter's `set` with the roles of the two row numbers exchanged. The items' x must be adjacent.
void GatherRows(const GatherProblem& p, const Share& share) {
  const Arithmetic set = ArithmeticFor({ElementType::kUnsigned, p.out.width}, Reduction::kSet);
  const int64_t width = p.row_bytes / p.out.width;
  const std::byte* const x = p.x.Item(share.items.begin) + p.window.start * p.out.width;
  const Strip strip{p.out.data, x, width, p.window.pitch, width, false};
  int64_t left = share.items.size() * share.entries.size();
  Decoder(p.places, p.out, 1).ForEachBlock(share, [&](const Block& block) {
    Block exchanged;
    exchanged.size = block.size;
    std::copy_n(block.sources, block.size + Block::kSlack, exchanged.targets);
    std::copy_n(block.targets, block.size + Block::kSlack, exchanged.sources);
    set.apply(set.type, strip, exchanged);
    left -= block.size;
  });
  for (int64_t item = share.items.begin; left > 0; ++item) {
    for (int64_t entry = share.entries.begin; entry < share.entries.end; ++entry) {
      if (p.places.Slot(item, entry) >= 0) continue;
      std::memset(p.out.Item(item) + entry * p.row_bytes, 0, p.row_bytes);
      --left;
    }
  }
}

void GatherShare(const GatherProblem& p, const Share& share) {
  const bool is_plain = p.window.pitch * p.out.width == p.row_bytes && p.places.columns == 1 &&
                        p.places.entries >= kManyEntries && !p.x.empty();
  const auto words = [&]<typename Word>(Word) {
    for (int64_t item = share.items.begin; item < share.items.end; ++item)
      GatherWords<Word>(p, item, share.entries);
  };
  if (!(is_plain && DispatchWidth(p.row_bytes, words))) GatherRows(p, share);
}

}  // namespace

void Gather(const GatherProblem& p, Device& device) {
  PreferHugePages(p.out);
  const Places& places = p.places;
  const int64_t item_bytes = places.entries * (p.row_bytes + Decoder::kEntryBytes);
  const int64_t parts = CeilDiv(item_bytes, kTaskBytes);
  device.ParallelRanges(places.batch * parts, item_bytes / parts, [&](Range range) {
    const int64_t run = parts == 1 && p.x.items == places.batch ? range.size() : 1;
    for (int64_t i = range.begin; i < range.end; i += run) {
      const Range entries = Range{0, places.entries}.Piece(i % parts, parts);
      GatherShare(p, {{i / parts, i / parts + run}, entries, {0, places.slots}});
    }
  });
}

}  // namespace jaxmask
