#pragma once

#include <algorithm>
#include <type_traits>

#include "device/cuda/kernels/kernels.h"
#include "device/cuda/kernels/ptx.cuh"

namespace shoal::cuda {

inline constexpr int kWarpLanes = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;
inline constexpr float kLog2OfE = 1.44269504F;

struct Grid {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;
  // Only for a kernel that calls wait_for_previous_kernel before it touches anything but weights and uploads.
  bool may_start_early = false;
};

// Whole warps for `count` things, up to a limit.
constexpr int threads_for(int64_t count, int most) {
  return static_cast<int>(std::clamp<int64_t>(round_up(count, kWarpLanes), kWarpLanes, most));
}

struct NoSharedMemory {};

// What sm_86 and sm_89 give a block. A kernel that needs more must be optional.
inline constexpr size_t kPortableSharedBytes = 99 << 10;

// Launches a kernel whose shared memory is a `Shared`. An empty grid is no error.
template <auto kKernel, typename Shared = NoSharedMemory, typename... Arguments>
void launch(const Queue& queue, const Grid& grid, int threads, const Arguments&... arguments) {
  constexpr int kSharedBytes = std::is_empty_v<Shared> ? 0 : sizeof(Shared);
  static_assert(kSharedBytes <= kPortableSharedBytes || requires { requires Shared::IsOptional::value; });
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  if constexpr (kSharedBytes > 48 << 10) {
    check_launch(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes));
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = {static_cast<unsigned>(grid.x), static_cast<unsigned>(grid.y),
                    static_cast<unsigned>(grid.z)};
  config.blockDim = {static_cast<unsigned>(threads), 1, 1};
  config.dynamicSmemBytes = kSharedBytes;
  config.stream = queue.stream;
  cudaLaunchAttribute early = {};
  if (grid.may_start_early && queue.choices->launches_early && queue.takes(FastPath::dependent_launch)) {
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    config.attrs = &early;
    config.numAttrs = 1;
  }
  check_launch(cudaLaunchKernelEx(&config, kKernel, arguments...));
}

// A thread's place, as signed numbers.
__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int thread_count() { return static_cast<int>(blockDim.x); }
__device__ inline int warp_index() { return static_cast<int>(threadIdx.x / kWarpLanes); }
__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kWarpLanes); }
// In a tensor-core fragment, lane 4g + t is member t of quad g.
__device__ inline int quad_index() { return static_cast<int>(threadIdx.x % kWarpLanes / 4); }
__device__ inline int index_in_quad() { return static_cast<int>(threadIdx.x % 4); }

}  // namespace shoal::cuda
