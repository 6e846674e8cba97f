// From XLA's dtypes to the kernels' description of one.
#pragma once

#include "common/formats.h"
#include "handlers/handler.h"

namespace jaxmask {

// Other types come out as unsigned integers: enough to move them, and right for bool.
inline ElementType TypeOf(const Buffer& buffer) {
  const int width = static_cast<int>(ffi::ByteWidth(buffer.element_type()));
  switch (buffer.element_type()) {
    case ffi::S8:
    case ffi::S16:
    case ffi::S32:
    case ffi::S64:
      return {ElementType::kSigned, width};
    case ffi::F8E5M2:
      return {ElementType::kFloat, width, 2};
    case ffi::F8E4M3:
      return {ElementType::kFloat, width, 3};
    case ffi::F8E4M3FN:
      return {ElementType::kFloat, width, 3, false};
    case ffi::F8E3M4:
      return {ElementType::kFloat, width, 4};
    case ffi::BF16:
      return {ElementType::kFloat, width, 7};
    case ffi::F16:
      return {ElementType::kFloat, width, 10};
    case ffi::F32:
    case ffi::F64:
      return {ElementType::kFloat, width};
    case ffi::C64:
    case ffi::C128:
      return {ElementType::kComplex, width};
    default:
      return {ElementType::kUnsigned, width};
  }
}

}  // namespace jaxmask
