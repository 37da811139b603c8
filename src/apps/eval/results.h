#pragma once

#include "apps/eval/summary.h"

namespace shoal::eval {

// Writes a finished run's files from its journal, each atomically, and summary.json last. If the
// others are up to date, it writes only that.
void write_results(const Path& folder, const Summary& summary, const Dataset& dataset,
                   const Journal& journal);

}  // namespace shoal::eval
