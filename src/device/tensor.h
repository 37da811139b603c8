#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "base/range.h"

namespace shoal {

// A row-major view of memory on some device. It owns nothing.
struct Tensor {
  void* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // elements from one row to the next
  DType dtype = DType::f32;

  static Tensor of(float* data, int64_t rows, int64_t cols) { return {data, rows, cols, cols}; }

  constexpr bool empty() const { return rows == 0 || cols == 0; }
  bool is_contiguous() const { return stride == cols || rows <= 1; }
  constexpr Tensor row_range(Range range) const {
    return {at(range.begin * stride), range.size(), cols, stride, dtype};
  }
  constexpr Tensor column_range(Range range) const {
    return {at(range.begin), rows, range.size(), stride, dtype};
  }
  // The same values in rows of another length. It must be contiguous.
  Tensor in_rows_of(int64_t length) const { return {data, rows * cols / length, length, length, dtype}; }

  constexpr void* address(int64_t row, int64_t column) const { return at((row * stride) + column); }
  // For float32 tensors.
  float* row(int64_t index) const { return static_cast<float*>(at(index * stride)); }

 private:
  constexpr void* at(int64_t element) const {
    return static_cast<std::byte*>(data) + (element * size_of(dtype));
  }
};

}  // namespace shoal
