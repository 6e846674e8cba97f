#include "scheduler.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "fence.h"

namespace emulator {

Position position;

namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMaxThreads = 1024;
constexpr unsigned kMaxBlocks = 0x7fffffff;
constexpr size_t kMaxSharedBytes = 48 << 10;
constexpr size_t kStackBytes = 64 << 10;

// ucontext only starts a fiber. Switching uses _longjmp, which makes no system call.
struct Fiber {
  jmp_buf resume;
  bool started = false;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
};

// Threads that wait for each other at one line.
struct Meeting {
  unsigned arrived = 0;
  int line = 0;
};

struct Warp : Meeting {
  // Two sets in turn: a lane may reach the next exchange before another has read this one.
  uint64_t values[2][kWarp];
  int turn = 0;
};

// One emulated GPU serves the process.
std::mutex gpu;
std::mt19937 order;
std::vector<std::unique_ptr<Fiber>> fibers;
const std::function<void()>* running_kernel;
jmp_buf scheduler;
thread_local const char* error = nullptr;

struct Block {
  unsigned threads, finished = 0;
  // A stack, so that a warp runs on to the next barrier while the others lag behind.
  std::vector<unsigned> runnable;
  Meeting barrier;
  std::vector<Warp> warps;
  std::vector<std::pair<const void*, FencedMemory>> shared;
  size_t shared_bytes = 0;

  void Release(unsigned first, unsigned count) {
    runnable.resize(runnable.size() + count);
    std::iota(runnable.end() - count, runnable.end(), first);
    std::shuffle(runnable.end() - count, runnable.end(), order);
  }
}* block;

void Yield() {
  if (_setjmp(fibers[position.thread.x]->resume) == 0) _longjmp(scheduler, 1);
}

void FiberMain() {
  while (true) {
    (*running_kernel)();
    ++block->finished;
    Yield();
  }
}

void Resume(Fiber& fiber) {
  if (_setjmp(scheduler) != 0) return;
  if (std::exchange(fiber.started, true)) _longjmp(fiber.resume, 1);
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = fiber.stack.get();
  start.uc_stack.ss_size = kStackBytes;
  makecontext(&start, FiberMain, 0);
  setcontext(&start);
}

// True for the last thread to arrive.
bool Arrive(Meeting& meeting, unsigned expected, int line) {
  if (meeting.arrived > 0 && meeting.line != line) Trap("threads wait at different barriers");
  meeting.line = line;
  meeting.arrived = (meeting.arrived + 1) % expected;
  return meeting.arrived == 0;
}

void RunBlock(unsigned threads) {
  Block state{.threads = threads, .warps = std::vector<Warp>(threads / kWarp)};
  block = &state;
  state.Release(0, threads);
  while (!state.runnable.empty() && error == nullptr) {
    position.thread.x = state.runnable.back();
    state.runnable.pop_back();
    Resume(*fibers[position.thread.x]);
  }
  if (error == nullptr && state.finished < threads) {
    error = "deadlock: some threads never reach a barrier or warp operation that others wait at";
  }
  for (const auto& [identity, memory] : state.shared) {
    if (!memory.Intact()) error = "out-of-bounds write to shared memory";
  }
}

}  // namespace

void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  if (blocks == 0 || blocks > kMaxBlocks || threads == 0 || threads > kMaxThreads ||
      threads % kWarp != 0) {
    error = "invalid launch configuration";
    return;
  }
  const std::lock_guard lock(gpu);
  order.seed(Seed() + blocks);
  while (fibers.size() < threads) fibers.push_back(std::make_unique<Fiber>());
  running_kernel = &kernel;
  position.grid.x = blocks;
  std::vector<unsigned> sequence(blocks);
  std::iota(sequence.begin(), sequence.end(), 0);
  std::shuffle(sequence.begin(), sequence.end(), order);
  for (size_t i = 0; i < blocks && error == nullptr; ++i) {
    position.block.x = sequence[i];
    RunBlock(threads);
  }
  if (error != nullptr) fibers.clear();  // they are stuck inside the kernel
}

const char* TakeError() { return std::exchange(error, nullptr); }

void Trap(const char* reason) {
  error = reason;
  _longjmp(scheduler, 1);
}

void MaybeYield() {
  if (order() % 4 != 0) return;
  block->runnable.push_back(position.thread.x);
  std::swap(block->runnable.back(), block->runnable[order() % block->runnable.size()]);
  Yield();
}

void BlockBarrier(int line) {
  if (Arrive(block->barrier, block->threads, line)) block->Release(0, block->threads);
  Yield();
}

const uint64_t* WarpExchange(unsigned lanes, uint64_t value, int line) {
  if (lanes != ~0u) Trap("a warp operation must name all lanes");
  const unsigned thread = position.thread.x;
  Warp& warp = block->warps[thread / kWarp];
  uint64_t* values = warp.values[warp.turn];
  values[thread % kWarp] = value;
  if (Arrive(warp, kWarp, line)) {
    warp.turn ^= 1;
    block->Release(thread - thread % kWarp, kWarp);
  }
  Yield();
  return values;
}

void* SharedMemory(const void* identity, size_t bytes) {
  for (const auto& [known, memory] : block->shared) {
    if (known == identity) return memory.data();
  }
  if ((block->shared_bytes += bytes) > kMaxSharedBytes) Trap("too much shared memory");
  return block->shared.emplace_back(identity, FencedMemory(bytes, 0)).second.data();
}

}  // namespace emulator
