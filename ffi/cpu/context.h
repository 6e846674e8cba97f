// Makes a CPU Device from XLA's call context.
#pragma once

#include "cpu/device.h"
#include "xla/ffi/api/ffi.h"

namespace jaxmask {

using DeviceContext = xla::ffi::ThreadPool;

inline Device MakeDevice(DeviceContext& pool) {
  return Device([&pool] { return pool.num_threads(); },
                [&pool](std::function<void()> task) { pool.Schedule(std::move(task)); });
}

// Command buffers are a GPU matter.
inline constexpr std::initializer_list<xla::ffi::Traits> kOnlyLaunches = {};

}  // namespace jaxmask
