#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"

namespace shoal {

// Cuts layers with the given costs into one run for each stage, of at least one layer, so that the largest
// cost per capacity is least. Ties go to the more even cut.
std::vector<Range> balance_stages(std::span<const int64_t> layer_costs, std::span<const int64_t> capacities);

}  // namespace shoal
