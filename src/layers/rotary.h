#pragma once

#include <cstdint>

#include "base/json.h"
#include "layers/specs.h"

namespace shoal {

RotarySpec plain_rotary(int64_t head_size, double theta);
// For patches: half of the pairs follow the row, and half the column, with the same frequencies.
RotarySpec grid_rotary(int64_t head_size, double theta);

// A configuration's rotary settings, gathered from wherever it keeps them.
struct RopeSettings {
  std::string_view kind_key() const { return block.has("rope_type") ? "rope_type" : "type"; }
  std::string kind() const { return block.get<std::string>(kind_key(), "default"); }
  // That of YaRN and LongRoPE.
  double stretch() const;
  // The positions that the model can take, which a YaRN block may stretch beyond max_position_embeddings.
  int64_t context() const;

  JsonObject block;  // rope_scaling or rope_parameters
  double theta = 0;
  double rotated_part = 1;  // partial_rotary_factor
  int64_t max_position_embeddings = 0;
  double trained_length = 0;  // original_max_position_embeddings
};

// With the scaling that the block asks for.
RotarySpec scaled_rotary(int64_t head_size, const RopeSettings& rope);

}  // namespace shoal
