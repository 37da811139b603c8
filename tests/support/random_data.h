#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "device/matrix.h"
#include "device/tensor.h"
#include "weights/storage.h"

// Seeded inputs for the kernels' tests and benchmarks.

namespace shoal::testing {

// A host tensor that owns its values.
struct Floats {
  // Zeros.
  Floats(int64_t row_count, int64_t column_count)
      : rows(row_count), cols(column_count), values(rows * cols) {}
  // Uniform from -1 to 1.
  static Floats random(int64_t rows, int64_t cols, uint64_t seed);

  Tensor view() { return Tensor::of(values.data(), rows, cols); }

  int64_t rows;
  int64_t cols;
  std::vector<float> values;
};

// Of integer or FP8 weights.
Storage grouped(CodeType codes, int64_t group_size, DType scale_dtype, bool has_zero_points = false);

// One of each form that kernels tell apart.
std::vector<Storage> every_storage();

// One piece with values of about -1 to 1. If quantized, it is padded to whole blocks after `lead` values.
Matrix random_matrix(int64_t outputs, int64_t inputs, const Storage& storage, uint64_t seed,
                     int64_t lead = 0);

}  // namespace shoal::testing
