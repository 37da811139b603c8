#pragma once

#include <optional>
#include <string_view>

#include "apps/eval/metric.h"

namespace shoal::eval {

// As the code behind Molmo's published scores reads and scores a completion (Deitke et al. 2024). Absent for
// a metric that it does not change.
std::optional<Judgement> judge_as_molmo(Metric metric, const Item& item, std::string_view completion);

}  // namespace shoal::eval
