#include "base/statistics.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace shoal {

double quantile(std::vector<double>& values, double fraction) {
  std::erase_if(values, [](double value) { return std::isnan(value); });
  if (values.empty()) return std::numeric_limits<double>::quiet_NaN();
  std::ranges::sort(values);
  const double place = fraction * static_cast<double>(values.size() - 1);
  return std::lerp(values[static_cast<size_t>(place)], values[static_cast<size_t>(std::ceil(place))],
                   place - std::floor(place));
}

OrderedJson percentiles_of(std::vector<double> values) {
  return {{"p50", quantile(values, 0.5)}, {"p90", quantile(values, 0.9)}, {"p99", quantile(values, 0.99)}};
}

}  // namespace shoal
