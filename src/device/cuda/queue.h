#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "device/kernel_choices.h"
#include "device/tensor.h"

namespace shoal::cuda {

inline constexpr int64_t kArrivalCounters = 4096;

// Where kernels run. The scratch holds nothing from one operation to the next.
struct Queue {
  // Takes a buffer off the front of this copy's scratch.
  Tensor take(int64_t rows, int64_t cols, DType dtype);
  // Whether the path is allowed. If so it counts as used, so this is the last condition to ask for.
  bool takes(FastPath path) const;

  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  bool is_hopper = false;
  std::byte* scratch = nullptr;
  int64_t scratch_bytes = 0;
  unsigned* arrivals = nullptr;  // kArrivalCounters, which are zero between kernels
  bool is_reproducible = false;  // as in DeviceOptions
  const KernelChoices* choices = nullptr;
  FastPaths* used_paths = nullptr;
};

// `check` for the kernels' files, since the nvcc of early CUDA 12 cannot compile its header.
void check_launch(cudaError_t status);

}  // namespace shoal::cuda
