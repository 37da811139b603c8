#pragma once

#include <vector>

#include "device/cuda/tiling.h"
#include "device/device.h"

namespace shoal::cuda {

struct DenseRows {
  Range outputs() const { return Range{0, values.rows}.shifted(first_output); }

  int64_t first_output = 0;
  Tensor values;
};

// A matrix in GPU memory. Its pieces are joined where they have the same form, which usually leaves one part.
class CudaWeight final : public Weight {
 public:
  // Copies `matrix` and keeps nothing of it. Dense values become bfloat16 if `activations` are.
  CudaWeight(const Matrix& matrix, DType activations, const Uploader& uploader);

  const std::vector<DenseRows>& dense() const { return dense_; }
  const std::vector<TiledMatrix>& tiled() const { return tiled_; }

 private:
  std::vector<Memory> memory_;
  std::vector<DenseRows> dense_;
  std::vector<TiledMatrix> tiled_;
};

}  // namespace shoal::cuda
