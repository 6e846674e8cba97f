// Turns elements into keys, a cache-sized block at a time. The algorithms see only keys, so they
// are compiled for three key types instead of for every dtype.
#pragma once

#include "common/select.h"
#include "cpu/memory.h"
#include "cpu/simd.h"

namespace jaxmask {

// Keys in one block. It should stay in L1 beside what is made from it.
inline constexpr int64_t kBlockKeys = 1024;

template <typename Key>
struct alignas(64) KeyBlock {
  Key keys[kBlockKeys + simd::kLanes<Key>];
};

// Calls `body` with the key type for elements of this width.
template <typename Body>
void DispatchKey(int width, Body body) {
  width == 8 ? body(int64_t{}) : width == 4 ? body(int32_t{}) : body(int16_t{});
}

// `lines` runs of `count` adjacent elements.
struct Patch {
  int64_t offset, count, lines = 1, stride = 0;
};

// Reads one batch item. An absent element gets the greatest key, which a present integer can also
// have; a valid rank never reaches the absent ones.
template <typename Key>
class KeyReader {
 public:
  KeyReader(const Rows& rows, int64_t item)
      : rows_(rows),
        x_(rows.x.Item(item)),
        where_(rows.where.empty() ? nullptr : rows.where.Item<int8_t>(item)) {}

  const Rows& rows() const { return rows_; }
  bool IsPresent(int64_t offset) const { return where_ == nullptr || where_[offset] != 0; }

  Key At(int64_t offset) const {
    const Key bits = static_cast<Key>(LoadBits(x_, offset, rows_.x.width));
    const Key key = rows_.codec.Encode(bits);
    return IsPresent(offset) ? key : kMaxKey<Key>;
  }

  void Prefetch(int64_t offset) const { __builtin_prefetch(x_ + offset * rows_.x.width); }

  // Writes the lines `out_stride` apart. Returns whether a present element was NaN.
  bool Read(Patch patch, Key* out, int64_t out_stride = 0) const {
    if (patch.stride == patch.count && out_stride == patch.count) {
      patch = {patch.offset, patch.count * patch.lines};
    }
    if constexpr (sizeof(Key) == 2) {
      if (rows_.x.width == 1) return ReadAs<int8_t>(patch, out, out_stride);
    }
    return ReadAs<Key>(patch, out, out_stride);
  }

 private:
  template <typename T>
  bool ReadAs(Patch patch, Key* out, int64_t out_stride) const {
    const auto read =
        rows_.codec.is_float()
            ? (where_ ? &KeyReader::Encode<T, true, true> : &KeyReader::Encode<T, true, false>)
            : (where_ ? &KeyReader::Encode<T, false, true> : &KeyReader::Encode<T, false, false>);
    return (this->*read)(patch, out, out_stride);
  }

  template <typename T, bool kFloat, bool kMasked>
  bool Encode(Patch patch, Key* out, int64_t out_stride) const {
    using V = simd::Vec<Key>;
    constexpr int kLanes = simd::kLanes<Key>;
    constexpr int kLinesAhead = 8;
    const KeyCodec codec = rows_.codec;
    const Key nan = static_cast<Key>(codec.nan_key());
    const T* const x = reinterpret_cast<const T*>(x_);
    const int8_t* const where = where_;
    V closest = simd::Splat(kMaxKey<Key>);  // to the NaN key: zero once there has been one
    bool saw_nan = false;

    // `load` reads one vector at an address in x or in `where`.
    const auto encode = [&](auto load, int64_t offset, Key* to) __attribute__((always_inline)) {
      V keys = codec.Encode<Key, kFloat>(load(x + offset));
      if constexpr (kMasked) keys = load(where + offset) == 0 ? simd::Splat(kMaxKey<Key>) : keys;
      if constexpr (kFloat) closest = keys == nan ? V{} : closest;
      simd::Store(to, keys);
    };
    const auto encode_vector = [&](int64_t offset, Key* to) __attribute__((always_inline)) {
      encode([](auto* from) { return simd::LoadWidened<Key>(from); }, offset, to);
    };
    if (patch.count == 1 && out_stride == 1) {  // one column
      const int64_t stride = patch.stride;
      for (; patch.lines >= kLanes; patch.lines -= kLanes, patch.offset += kLanes * stride) {
        encode([stride](auto* from) { return simd::LoadStrided<Key>(from, stride); }, patch.offset,
               out);
        out += kLanes;
      }
    }
    const int64_t ahead = patch.lines > 1 ? kLinesAhead * patch.stride : kPrefetchBytes / sizeof(T);
    for (int64_t line = 0, offset = patch.offset; line < patch.lines;
         ++line, offset += patch.stride, out += out_stride) {
      if (patch.count >= kLanes) {
        for (int64_t i = 0; i + kLanes < patch.count; i += kLanes) {
          PrefetchAt(x + offset + i, ahead * sizeof(T));
          encode_vector(offset + i, out + i);
        }
        PrefetchAt(x + offset + patch.count - 1, ahead * sizeof(T));
        encode_vector(offset + patch.count - kLanes, out + patch.count - kLanes);
        continue;
      }
      for (int64_t i = 0; i < patch.count; ++i) {
        const Key key = codec.Encode<Key, kFloat>(Key{x[offset + i]});
        out[i] = kMasked && where[offset + i] == 0 ? kMaxKey<Key> : key;
        saw_nan |= out[i] == nan;
      }
    }
    return kFloat && (saw_nan || simd::EqualBits(closest, V{}) != 0);
  }

  const Rows& rows_;
  const std::byte* x_;
  const int8_t* where_;
};

// One row's keys: a column of the input, or keys that are already in memory.
template <typename Key>
struct Row {
  const KeyReader<Key>& reader;
  int64_t column;
  int64_t length;
  const Key* ready = nullptr;
  bool ready_has_nan = false;

  int64_t Offset(int64_t i) const { return i * reader.rows().columns + column; }
  Key At(int64_t i) const { return ready ? ready[i] : reader.At(Offset(i)); }

  // Returns whether the range has a NaN. For ready keys, whether the whole row has.
  bool Read(Range range, Key* out) const {
    if (ready == nullptr) {
      return reader.Read({Offset(range.begin), 1, range.size(), reader.rows().columns}, out, 1);
    }
    std::memcpy(out, ready + range.begin, range.size() * sizeof(Key));
    return ready_has_nan;
  }

  // Calls body(first position, keys, count) until it returns false. Returns whether it saw a NaN.
  template <typename Body>
  bool ForEachBlock(Range range, Body body) const {
    KeyBlock<Key> block;
    bool saw_nan = ready_has_nan;
    for (int64_t begin = range.begin; begin < range.end; begin += kBlockKeys) {
      const Range part{begin, std::min(range.end, begin + kBlockKeys)};
      if (ready == nullptr) saw_nan |= Read(part, block.keys);
      if (!body(begin, ready ? ready + begin : block.keys, part.size())) break;
    }
    return saw_nan;
  }
};

// One rank of one row, and what is known of its answer.
template <typename Key>
struct Target {
  int64_t rank;
  int64_t slot;
  Key key = 0;
  int64_t below = 0;  // elements with a smaller key
  int64_t position = -1;
};

}  // namespace jaxmask
