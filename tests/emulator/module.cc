#include <nanobind/nanobind.h>

#include "fence.h"
#include "handlers/registry.h"

namespace nb = nanobind;

NB_MODULE(_emulator, m) {
  m.def("registrations", &jaxmask::Registrations<nb::dict, nb::capsule>);
  m.def("fence", [](nb::capsule handler) {
    auto* fenced = emulator::Fence(reinterpret_cast<XLA_FFI_Handler*>(handler.data()));
    return nb::capsule(reinterpret_cast<void*>(fenced));
  });
}
