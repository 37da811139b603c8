#pragma once

#include <optional>
#include <string_view>

#include "apps/eval/scoring/score.h"

namespace shoal::eval {

// As the code behind the scores of Deitke et al. 2024 reads and scores any model's completion. Absent for
// a metric that it does not change.
std::optional<Judgement> judge_as_deitke(Metric metric, const Item& item, std::string_view completion);

}  // namespace shoal::eval
