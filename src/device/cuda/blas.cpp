#include "device/cuda/blas.h"

#include <stdexcept>

#include "base/error.h"

namespace shoal::cuda {
namespace {

void check_blas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) check(cudaErrorMemoryAllocation);
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::logic_error(fmt::format("cuBLAS: {}", cublasGetStatusString(status)));
  }
}

cudaDataType_t type_of(const Tensor& tensor) {
  expect(tensor.dtype != DType::f16, "float32 or bfloat16");
  return tensor.dtype == DType::f32 ? CUDA_R_32F : CUDA_R_16BF;
}

}  // namespace

Blas::Blas(cudaStream_t stream, Memory workspace) : workspace_(std::move(workspace)) {
  cublasHandle_t handle = nullptr;
  check_blas(cublasCreate(&handle));
  handle_.reset(handle);
  // In this order: setting the stream resets the workspace.
  check_blas(cublasSetStream(handle, stream));
  check_blas(cublasSetWorkspace(handle, workspace_.data(), workspace_.size()));
  check_blas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
}

int Blas::version() const {
  int number = 0;
  check_blas(cublasGetVersion(handle_.get(), &number));
  return number;
}

void Blas::multiply(Tensor weights, Tensor input, Tensor output, bool adds) const {
  const float one = 1;
  const float kept = adds ? 1 : 0;
  const auto narrowed = [](int64_t size) { return static_cast<int>(size); };
  // cuBLAS is column-major, so it sees every tensor transposed.
  check_blas(cublasGemmEx(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, narrowed(weights.rows),
                          narrowed(input.rows), narrowed(input.cols), &one, weights.data, type_of(weights),
                          narrowed(weights.stride), input.data, type_of(input), narrowed(input.stride), &kept,
                          output.data, type_of(output), narrowed(output.stride), CUBLAS_COMPUTE_32F,
                          CUBLAS_GEMM_DEFAULT));
}

}  // namespace shoal::cuda
