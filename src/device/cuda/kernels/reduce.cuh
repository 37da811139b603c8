#pragma once

#include <array>

#include "device/cuda/kernels/launch.cuh"

// Reductions over lanes and blocks. Every thread takes part, and gets the result.

namespace shoal::cuda {

inline constexpr float kLowest = kNoLogit;

// What to subtract from scores whose largest is `peak`. If there is none, that would be infinity.
__device__ inline float softmax_origin(float peak) { return peak == kLowest ? 0 : peak; }

struct Sum {
  using Value = float;
  __device__ static float neutral() { return 0; }
  __device__ static float combine(float a, float b) { return a + b; }
};

struct Count {
  using Value = uint64_t;
  __device__ static uint64_t neutral() { return 0; }
  __device__ static uint64_t combine(uint64_t a, uint64_t b) { return a + b; }
};

// Passes over NaN.
struct Largest {
  using Value = float;
  __device__ static float neutral() { return kLowest; }
  __device__ static float combine(float a, float b) { return fmaxf(a, b); }
};

struct Best {
  using Value = Candidate;
  __device__ static Candidate neutral() { return {kLowest, kNoToken}; }
  __device__ static Candidate combine(Candidate a, Candidate b) { return is_better(b, a) ? b : a; }
};

template <typename Number>
__device__ Number swap_lanes(Number value, int mask) {
  return __shfl_xor_sync(kAllLanes, value, mask);
}
__device__ inline Candidate swap_lanes(Candidate value, int mask) {
  return {swap_lanes(value.logit, mask), __shfl_xor_sync(kAllLanes, value.token, mask)};
}

// Over each run of kLanes lanes.
template <typename Reduction, int kLanes = kWarpLanes>
__device__ typename Reduction::Value reduce_lanes(typename Reduction::Value value) {
#pragma unroll
  for (int mask = 1; mask < kLanes; mask *= 2) value = Reduction::combine(value, swap_lanes(value, mask));
  return value;
}

template <typename Value>
using PerWarp = std::array<Value, kWarpLanes>;

// `shared` is free again on return.
template <typename Reduction>
__device__ typename Reduction::Value reduce_block(typename Reduction::Value value,
                                                  PerWarp<typename Reduction::Value>& shared) {
  value = reduce_lanes<Reduction>(value);
  if (thread_count() == kWarpLanes) return value;
  if (lane_index() == 0) shared[warp_index()] = value;
  __syncthreads();
  value = lane_index() < thread_count() / kWarpLanes ? shared[lane_index()] : Reduction::neutral();
  __syncthreads();
  return reduce_lanes<Reduction>(value);
}

// Whether this thread block is the last of `count` to get here. That one can read what the others have
// written, with __ldcg. The counter goes back to zero.
__device__ inline bool is_last_to_arrive(unsigned* counter, int count, bool& shared) {
  __threadfence();
  __syncthreads();
  if (thread_index() == 0) {
    const auto others = static_cast<unsigned>(count - 1);
    shared = atomicInc(counter, others) == others;
    __threadfence();
  }
  __syncthreads();
  return shared;
}

}  // namespace shoal::cuda
