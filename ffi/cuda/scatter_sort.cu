#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "cuda/scatter/runs.h"

namespace jaxmask {
namespace {

template <typename T>
__global__ void __launch_bounds__(kThreads)
    KeysKernel(ScatterProblem p, Entries entries, bool carries_updates, T* keys, T* payloads) {
  for (int64_t i = GridThread(); i < entries.size; i += GridThreads()) {
    payloads[i] = carries_updates ? LoadBits(entries.Source(p, 0, i), 0, p.type.width)
                                  : i - entries.Item(i) * p.places.entries;
    keys[i] = entries.Key(i);
  }
}

// `bounds` start at zero, which leaves the run of a key that has no entries empty.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    BoundsKernel(Entries entries, const T* keys, T* bounds) {
  for (int64_t i = GridThread(); i < entries.size; i += GridThreads()) {
    const int64_t key = keys[i];
    if (key == entries.keys) continue;
    if (i == 0 || keys[i - 1] != keys[i]) bounds[2 * key] = i;
    if (i == entries.size - 1 || keys[i + 1] != keys[i]) bounds[2 * key + 1] = i + 1;
  }
}

template <typename T>
Runs Sort(const ScatterProblem& p, const Entries& entries, bool numbered, Device& device) {
  const auto buffers = [&] {
    return cub::DoubleBuffer<T>(device.Scratch<T>(entries.size), device.Scratch<T>(entries.size));
  };
  auto keys = buffers(), payloads = buffers();
  const bool carries_updates =
      !numbered && entries.copies == 1 && p.width == 1 && p.type.width <= int{sizeof(T)};
  const int64_t blocks = CeilDiv(entries.size, kThreads);
  Launch(device, KeysKernel<T>, blocks, p, entries, carries_updates, keys.Current(),
         payloads.Current());
  const int bits = std::max<int>(std::bit_width(static_cast<uint64_t>(entries.keys)), 1);
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    Check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, payloads,
                                          static_cast<T>(entries.size), 0, bits, device.stream()));
  };
  sort(nullptr);  // only sets `bytes`
  sort(device.Scratch<std::byte>(bytes));

  T* bounds = nullptr;
  if (!numbered && entries.keys <= entries.size) {
    bounds = device.Scratch<T>(2 * entries.keys);
    device.Fill(bounds, 0, 2 * entries.keys * sizeof(T));
    Launch(device, BoundsKernel<T>, blocks, entries, keys.Current(), bounds);
  }
  const auto raw = [](const T* array) { return reinterpret_cast<const std::byte*>(array); };
  return {entries,     raw(keys.Current()), raw(payloads.Current()),
          raw(bounds), sizeof(T),           carries_updates};
}

}  // namespace

Runs SortIntoRuns(const ScatterProblem& p, bool numbered, Device& device) {
  const Entries entries(p.places);
  return std::max(entries.size, entries.keys) <= Tuned(0x7fffffff, 5000)
             ? Sort<uint32_t>(p, entries, numbered, device)
             : Sort<uint64_t>(p, entries, numbered, device);
}

}  // namespace jaxmask
