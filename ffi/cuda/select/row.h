// A row as a set of tags. A tag is an element's key followed by its position, so no two are equal:
// ties need no handling of their own, and no result depends on an order of execution.
#pragma once

#include "common/select.h"
#include "cuda/team.h"

namespace jaxmask {

// A Word is an unsigned integer that holds any key and any position.
template <typename Word>
using TagOf = std::conditional_t<sizeof(Word) == 4, uint64_t, unsigned __int128>;

// Above every element's tag. Its position is past the row's end.
template <typename Word>
inline constexpr TagOf<Word> kNoTag = ~TagOf<Word>{0};

template <typename Body>
void DispatchWord(const Rows& rows, Body body) {
  rows.x.width <= 4 && rows.length < Tuned(1LL << 32, 200'000) ? body(uint32_t{})
                                                               : body(uint64_t{});
}

template <typename Word>
struct Row {
  using Tag = TagOf<Word>;
  using Signed = std::make_signed_t<Word>;
  static constexpr int kBits = 8 * sizeof(Word);

  __device__ Row(const Rows& rows, int64_t index)
      : rows(rows),
        item(rows.columns == 1 ? index : index / rows.columns),
        column(index - item * rows.columns),
        spare_bits(kBits - BitWidth(uint64_t(rows.length))) {}

  // Calls `body` with the row's first element, as a signed integer of its width.
  template <typename Body>
  __device__ __forceinline__ void WithElements(Body body) const {
    const std::byte* const x = rows.x.Item(item);
    if (rows.x.width == 4) return body(reinterpret_cast<const int32_t*>(x) + column);
    if (rows.x.width == 2) return body(reinterpret_cast<const int16_t*>(x) + column);
    if (rows.x.width == 1) return body(reinterpret_cast<const int8_t*>(x) + column);
    if constexpr (kBits == 64) body(reinterpret_cast<const int64_t*>(x) + column);
  }

  __device__ const uint8_t* Where() const { return rows.where.Item<uint8_t>(item) + column; }

  // From a signed key to its distance from the least, and back.
  __device__ Word ToWord(Signed key) const {
    const Word magnitude = rows.codec.magnitude;
    return (key ^ (magnitude + 1)) & (2 * magnitude + 1);
  }
  __device__ int64_t Key(Tag tag) const { return Advance(~rows.codec.magnitude, tag >> kBits); }

  // Turns elements' bits into their keys' words.
  template <int kItems>
  __device__ __forceinline__ void Encode(Word (&words)[kItems]) const {
    if (rows.codec.is_float()) {
#pragma unroll
      for (Word& word : words) word = ToWord(rows.codec.Encode<Signed, true>(Signed(word)));
    } else {
#pragma unroll
      for (Word& word : words) word = ToWord(rows.codec.Encode<Signed, false>(Signed(word)));
    }
  }

  // The position fills its word from the top, so that no radix pass is spent on zeros.
  __device__ Tag MakeTag(Word key, Word position) const {
    return Tag{key} << kBits | Word(position * (Word{1} << spare_bits));
  }
  __device__ Word Position(Tag tag) const { return Word(tag) >> spare_bits; }
  __device__ Tag GreatestTag() const {
    return MakeTag(ToWord(rows.codec.magnitude), rows.length - 1);
  }

  const Rows& rows;
  int64_t item, column;
  int spare_bits;
};

// The part of a row that a team holds in registers. Members take elements in turn, so loads
// coalesce at any alignment, and all of a member's loads are in flight together.
template <typename Word, typename Team, int kItems>
struct Tile {
  static constexpr int kLength = Team::kSize * kItems;

  __device__ __forceinline__ Tile(const Row<Word>& row, int64_t begin)
      : row(row), first(begin + Team::Member()) {
    const int length = min(row.rows.length - begin, int64_t{kLength});
    present = FirstItems((length - Team::Member() + Team::kSize - 1) / Team::kSize);
    if (!row.rows.where.empty()) {
      uint8_t flags[kItems];
      Load(row.Where(), flags);
#pragma unroll
      for (int i = 0; i < kItems; ++i) present &= ~(unsigned{flags[i] == 0} << i);
    }
    row.WithElements([&](const auto* x) { Load(x, keys); });
    row.Encode(keys);
  }

  // Calls body(i, tag) on each of this member's items, present or not.
  template <typename Body>
  __device__ __forceinline__ void ForEachItem(Body body) const {
    const Word start = Opaque(Word(row.MakeTag(0, first)));
    const Word step = Opaque(Word(row.MakeTag(0, Team::kSize)));
#pragma unroll
    for (int i = 0; i < kItems; ++i) body(i, row.MakeTag(keys[i], 0) | Word(start + i * step));
  }

  // Calls body(tag) on those that are present.
  template <typename Body>
  __device__ __forceinline__ void ForEach(Body body) const {
    const unsigned bits = Opaque(present);
    ForEachItem([&](int i, TagOf<Word> tag) {
      if (bits >> i & 1) body(tag);
    });
  }

  // A bit for each present item whose tag is at most `limit`.
  __device__ __forceinline__ unsigned AtMost(TagOf<Word> limit) const {
    const auto keys_at_most = [&](Word greatest) {
      unsigned bits = 0;
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (keys[i] <= greatest) bits |= 1u << i;
      }
      return bits;
    };
    // Ties with the limit's key count up to its position. Most tiles are all on one side of that.
    const Word key = limit >> Row<Word>::kBits, position = row.Position(limit);
    const unsigned early = position < first ? 0 : FirstItems((position - first) / Team::kSize + 1);
    unsigned bits = 0;
    if ((present & early) != 0) bits = keys_at_most(key) & early;
    if ((present & ~early) != 0 && key != 0) bits |= keys_at_most(key - 1);
    return bits & present;
  }

  // Calls body(position) on the items of these bits.
  template <typename Body>
  __device__ __forceinline__ void ForEachPosition(unsigned bits, Body body) const {
    for (; bits != 0; bits &= bits - 1) body(first + (__ffs(bits) - 1) * Team::kSize);
  }

  // This member's first NaN, or the row's length.
  __device__ __forceinline__ Word FirstNan() const {
    const Word nan = row.ToWord(row.rows.codec.nan_key());
    Word position = row.rows.length;
    bool any = false;
#pragma unroll
    for (Word key : keys) any |= key == nan;
    if (!any || !row.rows.codec.is_float()) return position;
#pragma unroll
    for (int i = kItems - 1; i >= 0; --i) {
      if (keys[i] == nan && present >> i & 1) position = first + i * Team::kSize;
    }
    return position;
  }

  const Row<Word>& row;
  Word first;
  unsigned present;  // a bit for each item
  Word keys[kItems];

 private:
  __device__ static unsigned FirstItems(Word count) {
    return count >= 32 ? ~0u : (1u << count) - 1;
  }

  template <typename From, typename To>
  __device__ __forceinline__ void Load(const From* from, To (&to)[kItems]) const {
    const auto load = [&](int64_t stride) {
      from += first * stride;
#pragma unroll
      for (int i = 0; i < kItems; ++i, from += Team::kSize * stride) {
        to[i] = present >> i & 1 ? *from : 0;
      }
    };
    // Apart, so that the usual case has constant offsets.
    row.rows.columns == 1 ? load(1) : load(Opaque(row.rows.columns));
  }
};

}  // namespace jaxmask
