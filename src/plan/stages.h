#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/range.h"

namespace shoal {

// Cuts layers with the given costs into `stage_count` runs of at least one, so that the costliest run costs
// least. Ties go to the more even cut.
std::vector<Range> balance_stages(std::span<const int64_t> layer_costs, int stage_count);

}  // namespace shoal
