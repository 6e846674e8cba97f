// Makes a CUDA Device from XLA's call context.
#pragma once

#include "cuda/device.h"
#include "xla/ffi/api/ffi.h"

namespace jaxmask {

struct DeviceContext {
  cudaStream_t stream;
  // Frees its memory when the handler returns. XLA hands that memory out again only to work that
  // is ordered after ours.
  xla::ffi::ScratchAllocator scratch;
};

inline Device MakeDevice(DeviceContext& context) {
  return Device(context.stream, [&context](size_t bytes) {
    return context.scratch.Allocate(bytes, /*alignment=*/16).value_or(nullptr);
  });
}

// XLA may record such a handler in a CUDA graph.
inline constexpr std::initializer_list<xla::ffi::Traits> kOnlyLaunches = {
    xla::ffi::Traits::kCmdBufferCompatible};

}  // namespace jaxmask

template <>
struct xla::ffi::CtxDecoding<jaxmask::DeviceContext> {
  using Type = jaxmask::DeviceContext;

  // XLA's own decoders take the same arguments, whatever they are in this version.
  template <typename... Arguments>
  static std::optional<Type> Decode(Arguments&&... arguments) {
    auto stream = CtxDecoding<PlatformStream<cudaStream_t>>::Decode(arguments...);
    auto scratch = CtxDecoding<ScratchAllocator>::Decode(arguments...);
    if (!stream || !scratch) return std::nullopt;
    return Type{*stream, std::move(*scratch)};
  }
};
