#pragma once

#include "apps/eval/results/summary.h"

namespace shoal::eval {

// Writes report.html into the run's folder.
void write_report(const Summary& summary, const Dataset& dataset, const Journal& journal);

}  // namespace shoal::eval
