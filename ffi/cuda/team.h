// The threads that share one row: a single one, a warp or a block.
#pragma once

#include "cuda/block.h"

namespace jaxmask {

template <int kMembers>
struct Team {
  static constexpr int kSize = kMembers, kPerBlock = kThreads / kMembers;

  __device__ static int Member() { return unsigned(Thread()) % kSize; }
  __device__ static int64_t InGrid() { return int64_t{blockIdx.x} * kPerBlock + InBlock(); }
  __device__ static int64_t PerGrid() { return int64_t{gridDim.x} * kPerBlock; }

  // The team's own shared object of this type.
  template <typename T>
  __device__ static T& Own() {
    struct All {
      T of[kPerBlock];
    };
    return Shared<All>().of[InBlock()];
  }

  __device__ static void Sync() { kSize == kWarp ? __syncwarp() : __syncthreads(); }

  template <typename T>
  __device__ static T SumBefore(T value) {
    if constexpr (kSize == kWarp) return WarpInclusiveSum(value) - value;
    if constexpr (kSize == kThreads) return BlockPrefixSum(value).before;
  }

 private:
  __device__ static int InBlock() { return kPerBlock == 1 ? 0 : threadIdx.x / kSize; }
};

using ThreadTeam = Team<1>;
using WarpTeam = Team<kWarp>;
using BlockTeam = Team<kThreads>;

}  // namespace jaxmask
