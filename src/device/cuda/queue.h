#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "device/tensor.h"

namespace shoal::cuda {

// Where kernels run. The scratch holds nothing from one operation to the next.
struct Queue {
  // Takes a buffer off the front of this copy's scratch.
  Tensor take(int64_t rows, int64_t cols, DType dtype);

  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  std::byte* scratch = nullptr;
  int64_t scratch_bytes = 0;
  bool is_reproducible = false;  // as in DeviceOptions
};

// `check` for the kernels' files, since the nvcc of early CUDA 12 cannot compile its header.
void check_launch(cudaError_t status);

}  // namespace shoal::cuda
