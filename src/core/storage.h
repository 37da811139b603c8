#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/matrix.h"
#include "shoal/options.h"

namespace shoal {

// Blocks per group scale.
inline constexpr int64_t kNestedGroupSize = 256;
// A nested scale is a byte, which picks one of these.
inline constexpr int64_t kScaleLevels = 256;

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
