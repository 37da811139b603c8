#pragma once

#include "device/cuda/blas.h"
#include "device/cuda/kernels/kernels.h"
#include "device/cuda/weight.h"

namespace shoal::cuda {

// Device::linear or, if `segment` is positive, linear_exactly, with products in `dtype`. It chooses among the
// kernels, and keeps within the queue's scratch.
void linear(const Queue& queue, const Blas& blas, DType dtype, const CudaWeight& weight, const float* bias,
            int64_t segment, Tensor input, Tensor output);

}  // namespace shoal::cuda
