#pragma once

#include "engine/session.h"

namespace shoal::cli {

// Collective, after the session has run. Writes as JSON what each rank read and held, beside its plan.
void write_rank_stats(Job& job, const Session& session, const Path& path);

}  // namespace shoal::cli
