#pragma once

#include "cluster/placement/placement.h"

// The cost model, which docs/placement.md states.

namespace shoal {

// Fills in the prediction, and whether the tensor groups are inside nodes.
void predict_speed(const ModelDescription& model, const ClusterSpec& cluster, const Placer& placer,
                   const Placement& placement, const TypicalRequest& request, int64_t max_sequences,
                   Alternative& alternative);

}  // namespace shoal
