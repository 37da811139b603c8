#pragma once

#include <vector>

#include "device/cuda/kernels/kernels.h"
#include "device/cuda/weight.h"

namespace shoal::cuda {

// The most rows in a run, which is the same for all operations on these routes.
int run_rows_of(const Queue& queue, const Routes& routes);

// A table of CudaWeights in GPU memory, where kernels look up the experts that were chosen.
class CudaExpertStack final : public ExpertStack {
 public:
  CudaExpertStack(std::vector<ExpertMatrix> matrices, Staging& staging);

  void multiply(const Queue& queue, const ExpertProjection& projection, const Routes& routes, Tensor input,
                Tensor output) const;

 private:
  void find_kind(const WeightPart& only_part, int64_t inputs, ExpertEntry& entry);

  Memory entries_;
  Memory parts_;
  std::vector<WeightPart> kinds_;  // the first of each; nearly always there is one
  bool has_kindless_ = false;
  int64_t max_parts_ = 0;
  int64_t max_part_rows_ = 0;
};

}  // namespace shoal::cuda
