#include "device/cuda/blas.h"

#include <cublasLt.h>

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

// cuBLAS is column-major, so it sees every tensor transposed.
auto layout_of(const Tensor& tensor) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&layout, type_of(tensor), tensor.cols, tensor.rows, tensor.stride));
  return Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>(layout);
}

auto describe_matmul(const void* bias) {
  cublasLtMatmulDesc_t matmul = nullptr;
  check_blas(cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> owned(matmul);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    check_blas(
        cublasLtMatmulDescSetAttribute(matmul, attribute, static_cast<const void*>(&value), sizeof(value)));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T});
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  return owned;
}

auto describe_search(uint64_t workspace_bytes) {
  cublasLtMatmulPreference_t search = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&search));
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owned(search);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_blas(cublasLtMatmulPreferenceSetAttribute(search, attribute, &value, sizeof(value)));
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto alignment :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(alignment, uint32_t{16});
  }
  return owned;
}

}  // namespace

Blas::Blas(cudaStream_t stream, Memory workspace) : stream_(stream), workspace_(std::move(workspace)) {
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
  check_blas(cublasGemmEx(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, narrowed(weights.rows),
                          narrowed(input.rows), narrowed(input.cols), &one, weights.data, type_of(weights),
                          narrowed(weights.stride), input.data, type_of(input), narrowed(input.stride), &kept,
                          output.data, type_of(output), narrowed(output.stride), CUBLAS_COMPUTE_32F,
                          CUBLAS_GEMM_DEFAULT));
}

bool Blas::multiply_with_bias(Tensor weights, Tensor input, Tensor bias, Tensor output) const {
  auto* const handle = reinterpret_cast<cublasLtHandle_t>(handle_.get());  // as NVIDIA allows
  const auto matmul = describe_matmul(bias.data);
  const auto left = layout_of(weights);
  const auto right = layout_of(input);
  const auto result = layout_of(output);
  cublasLtMatmulHeuristicResult_t best = {};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle, matmul.get(), left.get(), right.get(), result.get(), result.get(),
      describe_search(workspace_.size()).get(), 1, &best, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0) return false;
  const float one = 1;
  const float zero = 0;
  check_blas(cublasLtMatmul(handle, matmul.get(), &one, weights.data, left.get(), input.data, right.get(),
                            &zero, output.data, result.get(), output.data, result.get(), &best.algo,
                            workspace_.data(), workspace_.size(), stream_));
  return true;
}

}  // namespace shoal::cuda
