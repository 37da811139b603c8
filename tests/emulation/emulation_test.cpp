// The emulation is only worth something if it catches what a GPU would punish.

#include <gmock/gmock.h>

#include <cmath>

#include "device/cuda/kernels/hopper_ptx.cuh"
#include "emulation/stream.h"

namespace shoal::emulation {
namespace {

using ::testing::Each;
using ::testing::IsNan;

using Kernel = void (*)(float*);
using Values = std::array<float, 64>;

class Emulation : public ::testing::Test {
 protected:
  Emulation() {
    cudaSetDevice(0);
    cudaMalloc(&memory, sizeof(Values));
    cudaHostAlloc(&pinned, sizeof(Values), cudaHostAllocDefault);
  }

  cudaError_t start(Kernel kernel, size_t shared_bytes = sizeof(Values), dim3 grid = {},
                    unsigned threads = 64) {
    const cudaLaunchConfig_t config = {grid, {threads}, shared_bytes, &stream};
    return cudaLaunchKernelEx(&config, kernel, static_cast<float*>(memory));
  }

  Values run(Kernel kernel) {
    EXPECT_EQ(start(kernel), cudaSuccess);
    cudaMemcpyAsync(pinned, memory, sizeof(Values), cudaMemcpyDeviceToHost, &stream);
    EXPECT_EQ(cudaStreamQuery(&stream), cudaSuccess);
    return *static_cast<Values*>(pinned);
  }

  Stream stream;
  void* memory = nullptr;
  void* pinned = nullptr;
};

void do_nothing(float* /*output*/) {}

template <bool kHasBarrier>
void swap_warps(float* output) {
  auto& shared = cuda::shared_memory<Values>();
  shared[threadIdx.x] = 1;
  if (kHasBarrier) __syncthreads();
  output[threadIdx.x] = shared[threadIdx.x ^ 32];
}

TEST_F(Emulation, FreshMemoryIsPoison) { EXPECT_THAT(run(do_nothing), Each(IsNan())); }

TEST_F(Emulation, AMissingBarrierMeetsPoison) {
  EXPECT_THAT(run(swap_warps<true>), Each(1));
  EXPECT_THAT(run(swap_warps<false>), ::testing::Contains(IsNan()));
}

TEST_F(Emulation, AnAsynchronousCopyArrivesOnlyWhenAwaited) {
  const Values seen = run([](float* output) {
    if (threadIdx.x != 0) return;
    auto& shared = cuda::shared_memory<uint4>();
    shared = {};
    cuda::start_copy(&shared, output, /*is_present=*/false);
    output[0] = __uint_as_float(shared.x);
    cuda::finish_copies();
    output[1] = __uint_as_float(shared.x);
  });
  EXPECT_THAT(seen[0], IsNan());
  EXPECT_EQ(seen[1], 0);
}

struct Mailbox {
  float4 values;
  cuda::Barrier filled;
};

// One warp has values copied, and the other gives the second arrival.
template <int kArrivals, bool kWaits>
void pass_by_bulk_copy(float* output) {
  auto& shared = cuda::shared_memory<Mailbox>();
  output[threadIdx.x] = 1;
  if (threadIdx.x == 0) cuda::set_up_barrier(shared.filled, kArrivals);
  __syncthreads();
  if (threadIdx.x == 0) cuda::start_bulk_copy(&shared.values, output, sizeof(shared.values), shared.filled);
  __syncthreads();
  if (kWaits) {
    if (threadIdx.x == 32) cuda::arrive_at(shared.filled);
    cuda::wait_for_phase(shared.filled, 0);
  }
  output[threadIdx.x] = shared.values.w;
  __syncthreads();
  if (!kWaits && threadIdx.x == 32) cuda::arrive_at(shared.filled);
}

TEST_F(Emulation, ABulkCopyArrivesOnlyWhenItsPhaseEnds) {
  EXPECT_THAT(run(pass_by_bulk_copy<2, true>), Each(1));
  EXPECT_THAT(run(pass_by_bulk_copy<2, false>), Each(IsNan()));
  EXPECT_DEATH(run(pass_by_bulk_copy<3, true>), "that none will do");
}

TEST_F(Emulation, LaunchesKeepToTheLimits) {
  EXPECT_EQ(start(do_nothing, 0, {}, 1056), cudaErrorInvalidConfiguration);
  EXPECT_EQ(start(do_nothing, 0, {1, 65536}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(start(do_nothing, 0, {0}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(start(do_nothing, 49 << 10), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFuncSetAttribute(do_nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 228 << 10),
            cudaErrorInvalidValue);
  EXPECT_EQ(cudaFuncSetAttribute(do_nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 49 << 10),
            cudaSuccess);
  EXPECT_EQ(start(do_nothing, 49 << 10), cudaSuccess);
}

TEST_F(Emulation, StrayAccessesAreFatal) {
  EXPECT_DEATH(run([](float* output) { output[64] = 0; }), "");
  EXPECT_DEATH(run([](float*) { cuda::shared_memory<Values>().data()[threadIdx.x + 1] = 0; }), "");
  EXPECT_DEATH(run([](float* output) { *reinterpret_cast<float4*>(output + 1) = {}; }), "");
  EXPECT_DEATH(run([](float*) { cuda::load_matrices(&cuda::shared_memory<Values>()[2]); }), "aligned rows");
  EXPECT_DEATH(*static_cast<volatile float*>(memory) = 0, "");
}

TEST_F(Emulation, DivergenceIsFatal) {
  EXPECT_DEATH(run([](float*) {
                 if (threadIdx.x != 3) __shfl_xor_sync(~0U, 1, 1);
               }),
               "diverge");
  EXPECT_DEATH(run([](float*) {
                 if (threadIdx.x < 32) __syncthreads();
               }),
               "before a barrier");
}

TEST_F(Emulation, ACaptureMayNotWaitOrAllocate) {
  cudaStreamBeginCapture(&stream, cudaStreamCaptureModeThreadLocal);
  EXPECT_DEATH(cudaStreamQuery(&stream), "being captured");
  EXPECT_DEATH(cudaMalloc(&memory, 1), "being captured");
  stream.end_capture();
}

}  // namespace
}  // namespace shoal::emulation
