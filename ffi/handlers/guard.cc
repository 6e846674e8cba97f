// The one handler that fails on bad data.
#include <charconv>
#include <string>
#include <string_view>

#include "handlers/handler.h"

namespace jaxmask {
namespace {

template <typename T>
T ReadScalar(Device& device, const Buffer& scalar) {
  T value;
  device.Read(&value, scalar.untyped_data(), sizeof(T));
  return value;
}

template <typename T>
std::string Format(Device& device, const Buffer& number) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), ReadScalar<T>(device, number)).ptr};
}

std::string Format(Device& device, const Buffer& number) {
  switch (number.element_type()) {
    case ffi::S32:
      return Format<int32_t>(device, number);
    case ffi::U32:
      return Format<uint32_t>(device, number);
    case ffi::S64:
      return Format<int64_t>(device, number);
    case ffi::U64:
      return Format<uint64_t>(device, number);
    case ffi::F32:
      return Format<float>(device, number);
    case ffi::F64:
      return Format<double>(device, number);
    default:
      throw std::logic_error("a guard prints 32- and 64-bit numbers only");
  }
}

ffi::Error GuardHandler(Device& device, Buffer failed, ffi::RemainingArgs numbers, Result passed,
                        std::string_view message, bool index_error) {
  if (!ReadScalar<uint8_t>(device, failed)) {
    device.Fill(passed->untyped_data(), 1, 1);
    return ffi::Error::Success();
  }
  std::string text(message);
  for (size_t i = 0; i < numbers.size(); ++i) {
    text.replace(text.find("{}"), 2, Format(device, *numbers.get<Buffer>(i)));
  }
  return {index_error ? ffi::ErrorCode::kOutOfRange : ffi::ErrorCode::kInvalidArgument, text};
}

JAXMASK_HANDLER(
    "guard", GuardHandler,
    Bind().Arg<Buffer>().RemainingArgs().Ret<Buffer>().Attr<std::string_view>("message").Attr<bool>(
        "index_error"));

}  // namespace
}  // namespace jaxmask
