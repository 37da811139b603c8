#pragma once

#include <cstdint>

#include "core/json.h"
#include "layers/specs.h"

namespace shoal {

RotarySpec plain_rotary(int64_t head_size, double theta);
// For patches: half of the pairs follow the row, and half the column, with the same frequencies.
RotarySpec grid_rotary(int64_t head_size, double theta);

// With the scaling that a `rope_scaling` or `rope_parameters` object asks for: none, linear, llama3 or yarn.
// The kinds that depend on a sequence's length are refused.
RotarySpec scaled_rotary(int64_t head_size, double theta, const JsonObject& scaling, int64_t max_positions);

}  // namespace shoal
