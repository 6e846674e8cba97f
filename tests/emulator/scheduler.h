// Runs a CUDA grid on the host. Each thread is a fiber that yields at barriers and warp operations,
// and blocks and threads take turns in a seeded random order.
//
// This checks a kernel's logic and the hardware's limits. It says nothing about speed or the memory
// model: blocks run one at a time, so a kernel must never wait for another block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace emulator {

struct Position {
  struct {
    unsigned x;
  } thread, block, grid;
};
extern Position position;

void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

// The last failure on this host thread, or null.
const char* TakeError();

// The rest is for a running kernel. `line` tells barriers apart.
[[noreturn]] void Trap(const char* reason);
void MaybeYield();
void BlockBarrier(int line);
const uint64_t* WarpExchange(unsigned lanes, uint64_t value, int line);  // all 32 lanes' values
void* SharedMemory(const void* identity, size_t bytes);

}  // namespace emulator
