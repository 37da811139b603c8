#pragma once

#include <cublas_v2.h>

#include <cstdint>

#include "device/cuda/runtime.h"
#include "device/tensor.h"

namespace shoal::cuda {

// Dense matmuls by cuBLAS, which sums in float32.
class Blas {
 public:
  // With a workspace of ours, cuBLAS allocates nothing in a step.
  Blas(cudaStream_t stream, Memory workspace);

  int version() const;

  // output = input * transpose(weights), plus what it held if `adds`. The factors have one dtype.
  void multiply(Tensor weights, Tensor input, Tensor output, bool adds) const;

 private:
  Memory workspace_;
  Owned<cublasHandle_t, cublasDestroy> handle_;
};

}  // namespace shoal::cuda
