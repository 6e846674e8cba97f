// From a key to its element: of equal keys, the earlier ranks first.
#pragma once

#include <span>
#include <vector>

#include "cpu/device.h"
#include "cpu/select/key_reader.h"

namespace jaxmask {
namespace positions {

// With more targets than this, one pass that looks each key up beats a vector scan for each.
inline constexpr size_t kFewTargets = 24;

template <typename Key>
int64_t CountEqual(const Key* keys, int64_t count, Key key) {
  int64_t equal = 0;
  simd::ForEachVector(keys, count, [&](int64_t, auto v, simd::Bits valid) {
    equal += std::popcount(simd::EqualBits(v, simd::Splat(key)) & valid);
  });
  return equal;
}

// The position of `key` after skipping `skip` of them, or -1.
template <typename Key>
int64_t Scan(const Row<Key>& row, Range range, Key key, int64_t skip) {
  int64_t position = -1;
  row.ForEachBlock(range, [&](int64_t first, const Key* keys, int64_t count) {
    for (int64_t i = 0; i < count; i += simd::kLanes<Key>) {
      simd::Bits equal = simd::EqualBits(simd::Load(keys + i), simd::Splat(key));
      if (equal == 0) continue;
      equal &= simd::FirstBits(count - i);
      if (skip < std::popcount(equal)) {
        for (; skip > 0; --skip) equal &= equal - 1;
        position = first + i + std::countr_zero(equal);
        return false;
      }
      skip -= std::popcount(equal);
    }
    return true;
  });
  return position;
}

// Threads count each target's key in their parts, so that only one part has to be scanned.
template <typename Key>
void ScanInParallel(const Row<Key>& row, std::span<Target<Key>> targets, const Device& device) {
  const int64_t parts = CeilDiv(row.length * sizeof(Key), kTaskBytes);
  const auto part = [&](int64_t i) { return Range{0, row.length}.Piece(i, parts); };
  std::vector<int64_t> counts(parts * targets.size());
  device.ParallelFor(parts, [&](int64_t i) {
    int64_t own[kFewTargets] = {};
    row.ForEachBlock(part(i), [&](int64_t, const Key* keys, int64_t count) {
      for (size_t t = 0; t < targets.size(); ++t) own[t] += CountEqual(keys, count, targets[t].key);
      return true;
    });
    std::copy_n(own, targets.size(), &counts[i * targets.size()]);
  });
  for (size_t t = 0; t < targets.size(); ++t) {
    int64_t skip = targets[t].rank - targets[t].below, i = 0;
    while (i < parts - 1 && skip >= counts[i * targets.size() + t])
      skip -= counts[i++ * targets.size() + t];
    targets[t].position = Scan(row, part(i), targets[t].key, skip);
  }
}

// Also the only way that tells an absent element from a present one with the greatest key.
template <typename Key>
void LookUp(const Row<Key>& row, std::span<Target<Key>> targets) {
  struct Run {
    int64_t rank;  // of the next element with this key
    size_t next;   // the first target with this key that has no position yet
  };
  std::vector<Key> distinct;
  std::vector<Run> runs;
  for (size_t t = 0; t < targets.size(); ++t) {
    if (t > 0 && targets[t].key == targets[t - 1].key) continue;
    distinct.push_back(targets[t].key);
    runs.push_back({targets[t].below, t});
  }
  row.ForEachBlock({0, row.length}, [&](int64_t first, const Key* keys, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      size_t found = 0;
      for (size_t left = distinct.size(); left > 1; left -= left / 2) {
        found += distinct[found + left / 2] <= keys[i] ? left / 2 : 0;
      }
      if (distinct[found] != keys[i] || !row.reader.IsPresent(row.Offset(first + i))) continue;
      Run& run = runs[found];
      while (run.next < targets.size() && targets[run.next].rank == run.rank) {
        targets[run.next++].position = first + i;
      }
      ++run.rank;
    }
    return true;
  });
}

}  // namespace positions

// Sets the position of targets whose key is known. They are sorted by rank.
template <typename Key>
void FindPositions(const Row<Key>& row, std::span<Target<Key>> targets, const Device& device) {
  if (targets.empty()) return;
  const bool may_be_absent = targets.back().key == kMaxKey<Key> && !row.reader.rows().where.empty();
  if (targets.size() > positions::kFewTargets || may_be_absent) {
    positions::LookUp(row, targets);
  } else if (row.length * int64_t{sizeof(Key)} > 4 * kTaskBytes && device.threads() > 1) {
    positions::ScanInParallel(row, targets, device);
  } else {
    for (Target<Key>& target : targets) {
      target.position =
          positions::Scan(row, {0, row.length}, target.key, target.rank - target.below);
    }
  }
}

}  // namespace jaxmask
