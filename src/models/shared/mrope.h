#pragma once

#include "layers/rotary.h"

// Rotary embeddings whose pairs follow a token's time, row or column, as mrope_section counts them.

namespace shoal {

// In three runs.
RotarySpec in_sections(RotarySpec rotary, const RopeSettings& rope);
// In turn, until the row's or the column's count is used up.
RotarySpec interleaved(RotarySpec rotary, const RopeSettings& rope, std::vector<int64_t> usual_counts);

}  // namespace shoal
