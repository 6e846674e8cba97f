// Memory that shows what a kernel did wrong: poisoned inside, and fenced at both ends.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "xla/ffi/api/c_api.h"

namespace emulator {

class FencedMemory {
 public:
  // The data starts `offset` bytes after a 256-byte boundary.
  FencedMemory(size_t bytes, size_t offset);

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  bool Intact() const;

 private:
  std::unique_ptr<std::byte[]> allocation_;
  std::byte* data_;
  size_t size_;
};

// JAXMASK_TEST_SEED, which varies the thread order and the alignments.
unsigned Seed();

// Lasts until the fenced handler that asked for it returns.
void* FencedScratch(size_t bytes);

// A handler that runs `handler` on fenced and sometimes misaligned copies of its buffers, and fails
// if it wrote past one of them or to an input. It serves the CPU kernels too.
XLA_FFI_Handler* Fence(XLA_FFI_Handler* handler);

}  // namespace emulator
