#pragma once

#include "cluster/placement/plan.h"
#include "models/interface/model.h"

namespace shoal {

// Sizes a rank's workspace by running the model's real layers on a device that only counts. It remembers its
// answers, since the planner asks for thousands of ranks. The arguments must outlive it.
DryRun dry_run_of(const Model& model, std::span<const Storage> storage);

// The crops, and then the patches, of the largest image that a model has room for. Zeros without an encoder.
std::pair<int64_t, int64_t> image_capacity_of(const Model& model, std::span<const Storage> storage);

}  // namespace shoal
