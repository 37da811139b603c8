#pragma once

#include "cluster/placement/plan.h"
#include "models/interface/model.h"

namespace shoal {

// Sizes a rank's workspace by running the model's real layers on a device that only counts. It remembers its
// answers, since the planner asks for thousands of ranks. The arguments must outlive it.
DryRun dry_run_of(const Model& model, std::span<const Storage> storage);

}  // namespace shoal
