#pragma once

#include <array>

#include "device/cuda/kernels/launch.cuh"
#include "device/exact_sum.h"

// Reading and writing a tensor of any dtype as floats, singly or, if it is packable, kPackValues at a time.

namespace shoal::cuda {

template <int kCount>
using Pack = std::array<float, kCount>;

__device__ inline float widen(DType dtype, uint32_t bits) {
  return dtype == DType::bf16 ? __uint_as_float(bits << 16) : widen_f16(static_cast<uint16_t>(bits));
}

__device__ inline float load(const Tensor& tensor, int64_t row, int64_t column) {
  const void* address = tensor.address(row, column);
  if (tensor.dtype == DType::f32) return *static_cast<const float*>(address);
  return widen(tensor.dtype, *static_cast<const uint16_t*>(address));
}

// Not for float16.
__device__ inline void store(const Tensor& tensor, int64_t row, int64_t column, float value) {
  void* address = tensor.address(row, column);
  if (tensor.dtype == DType::f32) {
    *static_cast<float*>(address) = value;
  } else {
    *static_cast<uint16_t*>(address) = static_cast<uint16_t>(pack_bf16(value, 0));
  }
}

// Adds the column's bias, if there is any. A double is an exact sum, and stays so in a float64 tensor.
__device__ inline void store_sum(const Tensor& output, int64_t row, int64_t column, const float* bias,
                                 float sum) {
  store(output, row, column, bias == nullptr ? sum : sum + bias[column]);
}
__device__ inline void store_sum(const Tensor& output, int64_t row, int64_t column, const float* bias,
                                 double sum) {
  if (bias != nullptr) sum += on_grid(bias[column]);
  if (output.dtype == DType::f64) {
    *static_cast<double*>(output.address(row, column)) = sum;
  } else {
    store(output, row, column, static_cast<float>(sum));
  }
}

template <int kCount>
__device__ Pack<kCount> load_pack(const Tensor& tensor, int64_t row, int64_t column) {
  if constexpr (kCount == 1) {
    return {load(tensor, row, column)};
  } else {
    const void* address = tensor.address(row, column);
    if (tensor.dtype == DType::f32) {
      const float4 low = static_cast<const float4*>(address)[0];
      const float4 high = static_cast<const float4*>(address)[1];
      return {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    }
    const uint4 words = *static_cast<const uint4*>(address);
    const std::array<uint32_t, 4> pairs = {words.x, words.y, words.z, words.w};
    Pack<kCount> values = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = widen(tensor.dtype, pairs[i / 2] >> (i % 2 * 16));
    return values;
  }
}

// Zeros after `count` values, and past the row's end.
template <bool kIsPackable>
__device__ Pack<kPackValues> load_term(const Tensor& tensor, int64_t row, int64_t column, int count) {
  if constexpr (kIsPackable) return load_pack<kPackValues>(tensor, row, column);
  Pack<kPackValues> values = {};
#pragma unroll
  for (int i = 0; i < kPackValues; ++i) {
    if (i < count && column + i < tensor.cols) values[i] = load(tensor, row, column + i);
  }
  return values;
}

template <int kCount>
__device__ void store_pack(const Tensor& tensor, int64_t row, int64_t column, const Pack<kCount>& values) {
  if constexpr (kCount == 1) {
    store(tensor, row, column, values[0]);
  } else if (void* address = tensor.address(row, column); tensor.dtype == DType::f32) {
    static_cast<float4*>(address)[0] = {values[0], values[1], values[2], values[3]};
    static_cast<float4*>(address)[1] = {values[4], values[5], values[6], values[7]};
  } else {
    *static_cast<uint4*>(address) = {pack_bf16(values[0], values[1]), pack_bf16(values[2], values[3]),
                                     pack_bf16(values[4], values[5]), pack_bf16(values[6], values[7])};
  }
}

// A vector as a tensor whose rows are all that vector. It is only to be read.
constexpr Tensor repeated(const float* values, int64_t count) {
  return {const_cast<float*>(values), 1, count, 0};
}

}  // namespace shoal::cuda
