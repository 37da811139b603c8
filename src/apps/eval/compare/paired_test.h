#pragma once

#include <span>
#include <string>

#include "apps/eval/scoring/intervals.h"

namespace shoal::eval {

// Of a figure of run B less that of run A, on the same items.
struct Difference {
  Estimate estimate;
  double standard_error = 0;
  double p_value = 1;  // two-sided
  std::string test;
};

// Each pair of scores is one independent observation. If all are right or wrong, this is McNemar's exact
// test, with Tango's interval. Otherwise it is a paired t-test on the jackknife's pseudo-values, which for a
// plain mean are the items' differences.
Difference paired_difference(Metric metric, std::span<const Score> a, std::span<const Score> b);

// The plain mean of independent differences, with a z-test.
Difference mean_difference(std::span<const Difference> differences);

}  // namespace shoal::eval
