#pragma once

#include <span>
#include <vector>

#include "apps/eval/metric.h"

namespace shoal::eval {

struct Estimate {
  double value = 0;
  double low = 0;  // of the 95% confidence interval
  double high = 0;
};

// The metric's first `figure_count` figures. Each of `scores` is one independent observation. Shares get
// Wilson's interval, and other figures a percentile interval from 1,000 resamplings. The same scores always
// give the same intervals.
std::vector<Estimate> estimate(Metric metric, size_t figure_count, std::span<const Score> scores);

}  // namespace shoal::eval
