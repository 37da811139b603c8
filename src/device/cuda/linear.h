#pragma once

#include <optional>

#include "device/cuda/blas.h"
#include "device/cuda/kernels/kernels.h"
#include "device/cuda/weight.h"

namespace shoal::cuda {

// Device::linear, gated_linear or linear_exactly, but for the tensors.
struct Projection {
  const CudaWeight& weight;
  const float* bias = nullptr;
  std::optional<Gating> gate;
  int64_t segment = 0;  // positive for exact sums
};

// With products in `dtype`. It chooses among the kernels, and keeps within the queue's scratch.
void run_linear(const Queue& queue, const Blas& blas, DType dtype, const Projection& projection, Tensor input,
                Tensor output);

// Absent unless the activation is a value times a sigmoid.
std::optional<Gate> fusable_gate(const std::optional<Gating>& gating);
// As Device::gate_halves.
void gate_halves(const Queue& queue, const Gating& gating, Tensor both);

}  // namespace shoal::cuda
