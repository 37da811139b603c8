#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "device/matrix.h"
#include "shoal/precision.h"

namespace shoal {

struct Quantization {
  QuantType type = QuantType::nf4;
  bool nested = false;  // the scales are quantized too
  int64_t block_size = kBlockValues;
};

// The form in which ranks hold one tensor of the table, and where they read it.
struct Storage {
  DType dtype = DType::f32;  // if not quantized
  std::optional<Quantization> quantization;
  std::vector<std::string> files;  // empty if only the configuration is known
  bool is_quantized_at_load = false;
};

}  // namespace shoal
