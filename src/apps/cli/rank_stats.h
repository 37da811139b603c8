#pragma once

#include "base/json.h"
#include "engine/session.h"

namespace shoal::cli {

// Both are collective, after the session has run. What each rank read and held, beside its plan.
OrderedJson describe_ranks(Job& job, const Session& session);
void write_rank_stats(Job& job, const Session& session, const Path& path);

}  // namespace shoal::cli
