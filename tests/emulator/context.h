// Stands in for ffi/cuda/context.h: the CUDA handlers, called by XLA's CPU runtime.
#pragma once

#include "cuda/device.h"
#include "fence.h"
#include "xla/ffi/api/ffi.h"

namespace jaxmask {

using DeviceContext = xla::ffi::ThreadPool;  // unused: any context that decodes on a CPU would do

inline Device MakeDevice(DeviceContext&) { return Device(nullptr, emulator::FencedScratch); }

inline constexpr std::initializer_list<xla::ffi::Traits> kOnlyLaunches = {};

}  // namespace jaxmask
