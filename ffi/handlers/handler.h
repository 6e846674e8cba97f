// What handlers share. They are written once and compiled for each platform: the include path
// decides which "context.h" turns XLA's call context into a Device.
#pragma once

#include <exception>
#include <new>

#include "common/operand.h"
#include "context.h"
#include "handlers/registry.h"
#include "xla/ffi/api/ffi.h"

namespace jaxmask {

namespace ffi = xla::ffi;

using Buffer = ffi::AnyBuffer;
using Result = ffi::Result<ffi::AnyBuffer>;

// The length of an axis, counted from the end: -1 is the last. Sizes always come from buffers,
// never from attributes, because the partitioner hands each device its own share of the batch.
inline int64_t Length(const Buffer& buffer, int axis) {
  return buffer.dimensions()[buffer.dimensions().size() + axis];
}

inline size_t Rank(const Buffer& buffer) { return buffer.dimensions().size(); }

// The leading axes of a call.
class Batch {
 public:
  // The first `rank` axes of a result.
  Batch(const Buffer& result, size_t rank) : shape_(result.dimensions().begin(), rank) {}

  int64_t size() const {
    int64_t size = 1;
    for (int64_t length : shape_) size *= length;
    return size;
  }

  // The axes along which `buffer` is not shared must be adjacent; the lowering sees to that.
  Operand View(const Buffer& buffer) const {
    const auto shape = buffer.dimensions();
    const int width = static_cast<int>(ffi::ByteWidth(buffer.element_type()));
    Operand view{static_cast<std::byte*>(buffer.untyped_data()), width, 1, 1, width};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (axis >= shape_.size()) {
        view.item_bytes *= shape[axis];
      } else if (shape[axis] == 1) {
        view.repeat *= shape_[axis];
      } else {
        view.items *= shape[axis];
        view.repeat = 1;
      }
    }
    if (view.items == 1) view.repeat = 1;
    return view;
  }

 private:
  ffi::Span<const int64_t> shape_;
};

// Kernels report failures by throwing, and XLA must not see an exception.
template <auto handler>
inline constexpr auto kCatching = [](DeviceContext context, auto... arguments) -> ffi::Error {
  try {
    Device device = MakeDevice(context);
    return handler(device, arguments...);
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "jaxmask: a kernel could not allocate scratch"};
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("jaxmask: ") + error.what());
  }
};

inline auto Bind() { return ffi::Ffi::Bind().Ctx<DeviceContext>(); }

}  // namespace jaxmask

// Registers `function` under `name`. The last arguments are its binding, then optionally
// kOnlyLaunches, for a kernel that neither allocates nor waits.
#define JAXMASK_HANDLER(name, function, ...)                                 \
  XLA_FFI_DEFINE_HANDLER(function##Entry, kCatching<function>, __VA_ARGS__); \
  [[maybe_unused]] static const auto function##Registration =                \
      Registry().emplace_back(name, reinterpret_cast<void*>(function##Entry))
