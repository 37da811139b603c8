#pragma once

#include <cstdint>

#include "shoal/options.h"

namespace shoal {

struct DeviceOptions {
  Precision precision = Precision::fast;
  int threads = 1;

  // For a GPU.
  int64_t scratch_bytes = 0;  // all that its kernels may use
  int64_t planned_bytes = 0;  // in all, to be reserved at once
  bool records = true;        // with CUDA graphs
};

}  // namespace shoal
