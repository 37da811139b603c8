#pragma once

#include <cstdint>

#include "shoal/precision.h"

namespace shoal {

struct DeviceOptions {
  Precision precision = Precision::fast;
  int threads = 1;
  // A row's results then depend on no other row, and a head's or output's on no other.
  bool is_reproducible = false;
  int64_t decode_tokens = 1;  // the most that one completion has in a step, its draft tokens included

  // For a GPU.
  int64_t scratch_bytes = 0;    // all that its kernels may use
  int64_t planned_bytes = 0;    // in all, to be reserved at once
  bool captures_graphs = true;  // with CUDA graphs
};

}  // namespace shoal
