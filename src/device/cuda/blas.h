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
  // The same plus `bias`, one row of the output's dtype, in cuBLASLt's epilogue. All must be aligned to 16
  // bytes. Returns false, and does nothing, if cuBLASLt has no kernel for it.
  bool multiply_with_bias(Tensor weights, Tensor input, Tensor bias, Tensor output) const;

 private:
  cudaStream_t stream_;
  Memory workspace_;
  Owned<cublasHandle_t, cublasDestroy> handle_;
};

}  // namespace shoal::cuda
