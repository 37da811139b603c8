#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "apps/eval/data/dataset.h"
#include "apps/eval/results/finished_item.h"

// A run reports its metric's own figure, and maybe others beside it. They go by their names in summary.json.

namespace shoal::eval {

// The one figure that is of questions, and not of items. It comes last.
inline constexpr std::string_view kCircularAccuracy = "circular_accuracy";

// A question's score in that figure, from the sum of those of its copies.
inline Score all_copies_right(const Score& sum) { return {{sum.values[0] == sum.weight ? 1.0 : 0.0}}; }

// The metric's own comes first, and `none` has none. Throws if --pass-at-k asks for too many samples.
std::vector<std::string> figure_names(const Task& task, const Dataset& dataset);

// An item's part in a figure, as the first value.
Score score_in(std::string_view figure, const FinishedItem& item);

}  // namespace shoal::eval
