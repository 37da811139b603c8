#include <cublasLt.h>

#include <vector>

#include "device/tensor.h"
#include "emulation/machine.h"
#include "emulation/memory.h"
#include "emulation/stream.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
};

struct cublasLtMatrixLayout {
  cudaDataType_t type;
  int height;
  int count;
  int stride;
};
struct cublasLtMatmulDesc {
  const void* bias = nullptr;
  bool transposes_a = false;
  bool adds_bias = false;
};
struct cublasLtMatmulPreference {};

namespace shoal::emulation {
namespace {

// A column-major matrix, with a row of the tensor for each of its columns.
Tensor columns_of(const void* data, cudaDataType_t type, int height, int count, int stride) {
  const Tensor tensor = {const_cast<void*>(data), count, height, stride,
                         type == CUDA_R_32F ? DType::f32 : DType::bf16};
  require(reinterpret_cast<uintptr_t>(data) % size_of(tensor.dtype) == 0 &&
              is_on_gpu(data, (((tensor.rows - 1) * stride) + height) * size_of(tensor.dtype)),
          "a matrix for cuBLAS is misaligned or leaves its allocation");
  return tensor;
}

std::vector<float> read(const Tensor& tensor) {
  std::vector<float> values(tensor.rows * tensor.cols);
  for (int64_t row = 0; row < tensor.rows; ++row) {
    widen(tensor.dtype, tensor.address(row, 0), std::span(values).subspan(row * tensor.cols, tensor.cols));
  }
  return values;
}

// C = alpha * transpose(A) * B + beta * C + bias, where a beta of zero does not read C.
void multiply(float alpha, const Tensor& a, const Tensor& b, float beta, const Tensor& c,
              const Tensor& bias) {
  const std::vector<float> left = read(a);
  const std::vector<float> right = read(b);
  const std::vector<float> biases = bias.empty() ? std::vector<float>(c.cols) : read(bias);
  std::vector<float> column(c.cols);
  for (int64_t j = 0; j < c.rows; ++j) {
    widen(c.dtype, c.address(j, 0), column);
    for (int64_t i = 0; i < c.cols; ++i) {
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t k = 0; k < a.cols; ++k) sum += left[(i * a.cols) + k] * right[(j * a.cols) + k];
      column[i] = (alpha * sum) + (beta == 0 ? 0 : beta * column[i]) + biases[i];
    }
    narrow(column, c.dtype, c.address(j, 0));
  }
}

}  // namespace
}  // namespace shoal::emulation

using namespace shoal::emulation;

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? "success" : "invalid value";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetVersion(cublasHandle_t /*handle*/, int* version) {
  *version = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {.stream = stream, .has_workspace = false};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  handle->has_workspace = is_on_gpu(workspace, bytes) && reinterpret_cast<uintptr_t>(workspace) % 256 == 0;
  return handle->has_workspace ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t /*mode*/) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType_t a_type, int a_stride, const void* b,
                            cudaDataType_t b_type, int b_stride, const void* beta, void* c,
                            cudaDataType_t c_type, int c_stride, cublasComputeType_t /*compute*/,
                            cublasGemmAlgo_t /*algorithm*/) {
  require(a_operation == CUBLAS_OP_T && b_operation == CUBLAS_OP_N, "only transpose(A) * B is emulated");
  if (!handle->has_workspace) Stream::forbid_in_capture("cuBLAS allocating its workspace");
  const bool has_known_types = a_type == b_type && (c_type == a_type || c_type == CUDA_R_32F);
  if (!has_known_types || m <= 0 || n <= 0 || k <= 0 || a_stride < k || b_stride < k || c_stride < m) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  handle->stream->enqueue_kernel(
      "cublasGemmEx",
      std::bind_front(multiply, *static_cast<const float*>(alpha), columns_of(a, a_type, k, m, a_stride),
                      columns_of(b, b_type, k, n, b_stride), *static_cast<const float*>(beta),
                      columns_of(c, c_type, m, n, c_stride), shoal::Tensor()));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType_t type, uint64_t rows,
                                          uint64_t cols, int64_t stride) {
  *layout = new cublasLtMatrixLayout{type, static_cast<int>(rows), static_cast<int>(cols),
                                     static_cast<int>(stride)};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete layout;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmul, cublasComputeType_t /*compute*/,
                                        cudaDataType_t /*scale*/) {
  *matmul = new cublasLtMatmulDesc();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmul) {
  delete matmul;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmul,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              size_t bytes) {
  const bool is_pointer = attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER;
  if (bytes != (is_pointer ? sizeof(void*) : sizeof(int32_t))) return CUBLAS_STATUS_INVALID_VALUE;
  if (is_pointer) matmul->bias = *static_cast<const void* const*>(value);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) {
    matmul->transposes_a = *static_cast<const int32_t*>(value) == CUBLAS_OP_T;
  }
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) {
    matmul->adds_bias = *static_cast<const uint32_t*>(value) == CUBLASLT_EPILOGUE_BIAS;
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* search) {
  *search = new cublasLtMatmulPreference();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t search) {
  delete search;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t /*search*/,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* /*value*/, size_t bytes) {
  const size_t expected =
      attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? sizeof(uint64_t) : sizeof(uint32_t);
  return bytes == expected ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

// It has nothing for one token, so that callers meet both answers.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*matmul*/,
                                              cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                              cublasLtMatmulPreference_t /*search*/, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* /*results*/, int* found) {
  *found = b->count > 1 ? 1 : 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t matmul, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t /*c_layout*/, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* /*algorithm*/, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  require(matmul->transposes_a && matmul->adds_bias && c == d, "only transpose(A) * B + bias is emulated");
  const auto tensor_of = [](const void* data, const cublasLtMatrixLayout& layout) {
    require(reinterpret_cast<uintptr_t>(data) % 16 == 0,
            "a matrix for cuBLASLt is less aligned than was promised");
    return columns_of(data, layout.type, layout.height, layout.count, layout.stride);
  };
  const bool do_sizes_agree = a_layout->height == b_layout->height && a_layout->count == d_layout->height &&
                              b_layout->count == d_layout->count;
  if (!do_sizes_agree || a_layout->type != b_layout->type || !is_on_gpu(workspace, workspace_bytes)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  stream->enqueue_kernel(
      "cublasLtMatmul",
      std::bind_front(multiply, *static_cast<const float*>(alpha), tensor_of(a, *a_layout),
                      tensor_of(b, *b_layout), *static_cast<const float*>(beta), tensor_of(d, *d_layout),
                      tensor_of(matmul->bias, {d_layout->type, d_layout->height, 1, d_layout->height})));
  return CUBLAS_STATUS_SUCCESS;
}
