#include "engine/step_times.h"

#include <algorithm>
#include <iterator>

namespace shoal {

void StepTimes::record(int64_t rows, double seconds) {
  constexpr size_t kKeptRuns = 4;
  // Contexts grow and the machine's load changes, so a size that has not run for this long is measured again.
  constexpr int64_t kLifetimeSteps = 256;
  Runs& runs = runs_[rows];
  runs.last_step = ++steps_;
  runs.seconds.push_back(seconds);
  if (runs.seconds.size() > kKeptRuns) runs.seconds.pop_front();
  if (std::ssize(runs.seconds) >= least_runs_) measured_[rows] = std::ranges::min(runs.seconds);

  std::erase_if(runs_, [&](const auto& it) { return steps_ - it.second.last_step > kLifetimeSteps; });
  std::erase_if(measured_, [&](const auto& it) { return !runs_.contains(it.first); });
}

double StepTimes::seconds_for(int64_t rows) const {
  if (measured_.empty()) return 0;
  const auto on_line = [&](const auto& low, const auto& high) {
    if (high.second <= low.second) return high.second;
    const double slope = (high.second - low.second) / static_cast<double>(high.first - low.first);
    return low.second + (slope * static_cast<double>(rows - low.first));
  };
  const auto above = measured_.lower_bound(rows);
  if (above == measured_.end()) return on_line(*measured_.begin(), *measured_.rbegin());
  double seconds = above == measured_.begin() ? above->second : on_line(*std::prev(above), *above);
  // Fewer rows never take longer.
  for (auto larger = above; larger != measured_.end(); ++larger) seconds = std::min(seconds, larger->second);
  return seconds;
}

}  // namespace shoal
