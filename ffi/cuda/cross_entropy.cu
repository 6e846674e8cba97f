// The loss and its gradient. A warp or a block takes a row, finds its maximum and its sum in one
// pass, and for the gradient reads it again.
#include <cmath>

#include "common/cross_entropy.h"
#include "cuda/block.h"

namespace jaxmask {
namespace {

// Longer rows get a block.
constexpr int64_t kWarpClasses = Tuned(2048, 200);

template <typename T>
struct Normalizer {
  T greatest, sum;  // of e^(logit - greatest)

  __device__ void Add(Normalizer other) {
    const bool raises = other.greatest > greatest;
    // -inf adds nothing, also to another -inf.
    const T lesser = raises ? greatest : other.greatest;
    if (raises) greatest = other.greatest;
    const T ratio = lesser == -T(INFINITY) ? 0 : std::exp(lesser - greatest);
    sum = raises ? sum * ratio + other.sum : sum + other.sum * ratio;
  }

  // As in exact arithmetic on infinities, an infinite maximum gives NaN.
  __device__ T Total() const { return sum + (greatest - greatest); }
};

// Every thread of the warp or the block gets the same result, added in a fixed order.
template <typename T>
__device__ Normalizer<T> Combine(Normalizer<T> own, bool across_block) {
  const auto from = [&](int lane) {
    return Normalizer<T>{__shfl_sync(kAllLanes, own.greatest, lane),
                         __shfl_sync(kAllLanes, own.sum, lane)};
  };
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) own.Add(from(LaneId() ^ distance));
  own = from(0);
  if (!across_block) return own;
  struct WarpResults {
    Normalizer<T> of[kWarps];
  };
  auto& results = Shared<WarpResults>();
  if (LaneId() == 0) results.of[WarpId()] = own;
  __syncthreads();
  own = results.of[0];
  for (int warp = 1; warp < kWarps; ++warp) own.Add(results.of[warp]);
  __syncthreads();
  return own;
}

// Which thread adds which logit depends on the shape alone, never on a buffer's alignment.
template <typename Format>
__global__ void __launch_bounds__(kThreads)
    CrossEntropyKernel(CrossEntropyProblem p, Format format, int team) {
  using Stored = typename Format::Stored;
  using T = typename Format::Wide;
  constexpr int kSize = Vector<Stored>::kSize;
  const int64_t start = Thread() % team * kSize, stride = team * kSize;
  for (int64_t row = GridThread() / team; row < p.rows; row += GridThreads() / team) {
    const int64_t label = p.Label(row);
    const Stored* const logits = p.logits.Item<Stored>(row);
    Stored* const out = p.out.Item<Stored>(row);
    const auto load = [&](int64_t first) {
      if (first + kSize <= p.classes && Misalignment(logits) == 0)
        return LoadVector(logits + first);
      Vector<Stored> vector{};
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (first + i < p.classes) vector.lanes[i] = logits[first + i];
      }
      return vector;
    };

    Normalizer<T> all{-T(INFINITY), 0};
    for (int64_t first = start; first < p.classes && label >= 0; first += stride) {
      const Vector<Stored> vector = load(first);
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (first + i < p.classes) all.Add({format.Widen(vector.lanes[i]), 1});
      }
    }
    all = Combine(all, team == kThreads);

    if (p.weights.empty()) {
      if (start != 0) continue;
      *out = format.Narrow(
          label < 0 ? 0 : std::log(all.Total()) + (all.greatest - format.Widen(logits[label])));
      continue;
    }
    const T scale = format.Widen(*p.weights.Item<Stored>(row)) / all.Total();
    for (int64_t first = start; first < p.classes; first += stride) {
      Vector<Stored> vector = label < 0 ? Vector<Stored>{} : load(first);
#pragma unroll
      for (int i = 0; i < kSize && label >= 0; ++i) {
        const T term = std::exp(format.Widen(vector.lanes[i]) - all.greatest);
        vector.lanes[i] = format.Narrow((first + i == label ? term - all.sum : term) * scale);
      }
      if (first + kSize <= p.classes && Misalignment(out) == 0) {
        StoreVector(out + first, vector);
        continue;
      }
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (first + i < p.classes) out[first + i] = vector.lanes[i];
      }
    }
  }
}

}  // namespace

void CrossEntropy(const CrossEntropyProblem& p, Device& device) {
  const int team = p.classes <= kWarpClasses ? kWarp : kThreads;
  DispatchFloat(p.type, [&]<typename Format>(Format format) {
    Launch(device, CrossEntropyKernel<Format>, CeilDiv(p.rows * team, kThreads), p, format, team);
  });
}

}  // namespace jaxmask
