#pragma once

#include "cluster/placement/plan.h"

namespace shoal {

// A pure function, so every rank arrives at the same plan. It chooses what `options` leave open, and throws
// an InputError that says what would do if the layout is impossible or the model does not fit.
Plan make_plan(const PlannedModel& model, const ClusterSpec& cluster, const EngineOptions& options,
               const TypicalRequest& request = {});

}  // namespace shoal
