#pragma once

#include "apps/eval/results/summary.h"

namespace shoal::eval {

// Whether the run's folder has all its files, as they would be written now.
bool are_files_up_to_date(const Summary& summary);

// Writes predictions.jsonl, results.h5 and any submission.json from the journal, each atomically.
void write_item_files(const Summary& summary, const Dataset& dataset, const Journal& journal);

}  // namespace shoal::eval
