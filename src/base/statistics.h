#pragma once

#include <vector>

#include "base/json.h"

namespace shoal {

// Interpolated; NaN if there are no values. It sorts them.
double quantile(std::vector<double>& values, double fraction);

// Under the keys p50, p90 and p99.
OrderedJson percentiles_of(std::vector<double> values);

}  // namespace shoal
