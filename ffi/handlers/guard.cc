// The one handler that fails on bad data.
#include <charconv>
#include <cstring>
#include <string>
#include <string_view>

#include "handlers/handler.h"

namespace jaxmask {
namespace {

std::string Format(Device& device, const Buffer& numbers, int64_t entry) {
  const auto format = [&]<typename T>(T) -> std::string {
    const T value =
        *static_cast<const T*>(device.OnHost(numbers.typed_data<T>() + entry, sizeof(T)));
    char text[32];
    return {text, std::to_chars(text, text + sizeof(text), value).ptr};
  };
  switch (numbers.element_type()) {
    case ffi::S32:
      return format(int32_t{});
    case ffi::U32:
      return format(uint32_t{});
    case ffi::S64:
      return format(int64_t{});
    case ffi::U64:
      return format(uint64_t{});
    case ffi::F32:
      return format(float{});
    case ffi::F64:
      return format(double{});
    default:
      throw std::logic_error("a guard prints 32- and 64-bit numbers only");
  }
}

// Each byte equals the next, which the C library finds with vector code.
bool IsAllZero(const char* bytes, size_t size) {
  return size == 0 || (bytes[0] == 0 && std::memcmp(bytes, bytes + 1, size - 1) == 0);
}

ffi::Error GuardHandler(Device& device, Buffer failures, ffi::RemainingArgs numbers, Result passed,
                        std::string_view message, bool index_error) {
  device.Fill(passed->untyped_data(), 1, 1);  // first, so that a GPU does not idle for it
  const size_t bytes = failures.size_bytes();
  const void* const counts = device.OnHost(failures.untyped_data(), bytes);
  if (IsAllZero(static_cast<const char*>(counts), bytes)) return ffi::Error::Success();
  const int width = static_cast<int>(ffi::ByteWidth(failures.element_type()));
  int64_t total = 0, first = 0;
  for (int64_t entry = bytes / width - 1; entry >= 0; --entry) {
    const int64_t count = LoadBits(counts, entry, width);
    if (count != 0) total += count, first = entry;
  }
  std::string text(message);
  const auto fill_in = [&](std::string_view field, const std::string& value) {
    if (const size_t at = text.find(field); at != text.npos) text.replace(at, field.size(), value);
  };
  fill_in("{count}", std::to_string(total));
  for (size_t i = 0; i < numbers.size(); ++i) {
    fill_in("{}", Format(device, *numbers.get<Buffer>(i), first));
  }
  return {index_error ? ffi::ErrorCode::kOutOfRange : ffi::ErrorCode::kInvalidArgument, text};
}

JAXMASK_HANDLER(
    "guard", GuardHandler,
    Bind().Arg<Buffer>().RemainingArgs().Ret<Buffer>().Attr<std::string_view>("message").Attr<bool>(
        "index_error"));

}  // namespace
}  // namespace jaxmask
