// A gather is a scatter's `set` with the roles of the two row numbers exchanged.
#include "cpu/device.h"
#include "cpu/scatter/arithmetic.h"

namespace jaxmask {
namespace {

// The items' x must be adjacent.
void GatherShare(const GatherProblem& p, const Share& share) {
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
