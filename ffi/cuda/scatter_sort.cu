#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "cuda/scatter/runs.h"

namespace jaxmask {
namespace {

template <typename T>
__global__ void __launch_bounds__(kThreads) KeysKernel(Entries entries, T* keys, T* numbers) {
  for (int64_t i = GridThread(); i < entries.size; i += GridThreads()) {
    keys[i] = entries.Key(i);
    numbers[i] = i % entries.places.entries;
  }
}

template <typename T>
Runs Sort(const Entries& entries, Device& device) {
  const auto buffers = [&] {
    return cub::DoubleBuffer<T>(device.Scratch<T>(entries.size), device.Scratch<T>(entries.size));
  };
  auto keys = buffers(), numbers = buffers();
  Launch(device, KeysKernel<T>, CeilDiv(entries.size, kThreads), entries, keys.Current(),
         numbers.Current());
  const int bits = std::max<int>(std::bit_width(static_cast<uint64_t>(entries.keys)), 1);
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    Check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, numbers,
                                          static_cast<T>(entries.size), 0, bits, device.stream()));
  };
  sort(nullptr);  // only sets `bytes`
  sort(device.Scratch<std::byte>(bytes));
  return {entries, keys.Current(), numbers.Current(), sizeof(T)};
}

}  // namespace

Runs SortIntoRuns(const Places& places, Device& device) {
  const Entries entries(places);
  return std::max(entries.size, entries.keys) <= Tuned(0x7fffffff, 5000)
             ? Sort<uint32_t>(entries, device)
             : Sort<uint64_t>(entries, device);
}

}  // namespace jaxmask
