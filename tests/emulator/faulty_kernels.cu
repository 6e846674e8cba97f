// A kernel that reverses 256 integers through shared memory, with a choice of planted faults.
// tests/test_emulator.py shows that each one is caught.
#include <string_view>

#include "cuda/block.h"
#include "handlers/handler.h"

namespace jaxmask {
namespace {

__global__ void ReverseKernel(int* in, int* out, std::string_view fault) {
  struct Tile {
    int values[kThreads];
  };
  struct Oversized {
    char bytes[48 << 10];
  };
  int* tile = Shared<Tile>().values;
  tile[Thread()] = in[Thread()];
  if (fault == "divergent barrier" && Thread() == 7) return;
  if (fault != "missing barrier") __syncthreads();
  if (fault != "unwritten output" || Thread() != 7) out[Thread()] = tile[kThreads - 1 - Thread()];

  if (fault == "partial warp" && LaneId() < 16) __ballot_sync(kAllLanes, true);
  if (Thread() != 0) return;
  if (fault == "write past the end") out[kThreads] = 0;
  if (fault == "write before the start") out[-1] = 0;
  if (fault == "write to an input") in[0] = -1;
  if (fault == "shared overrun") tile[kThreads] = 0;
  if (fault == "shared limit") Shared<Oversized>();
  if (fault == "misaligned vector") LoadVector(tile + 1);
}

ffi::Error ReverseHandler(Device& device, Buffer in, Result out, std::string_view fault) {
  if (fault == "scratch overrun") device.Scratch<int>(3)[3] = 0;
  LaunchKernel(ReverseKernel, fault == "empty grid" ? 0 : 1,
               fault == "oversized block" ? 2048 : kThreads, device.stream(), in.typed_data<int>(),
               out->typed_data<int>(), fault);
  Check(cudaGetLastError());
  return ffi::Error::Success();
}

JAXMASK_HANDLER("reverse", ReverseHandler,
                Bind().Arg<Buffer>().Ret<Buffer>().Attr<std::string_view>("fault"));

}  // namespace
}  // namespace jaxmask
