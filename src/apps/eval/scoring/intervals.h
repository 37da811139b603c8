#pragma once

#include <span>

#include "apps/eval/scoring/score.h"

namespace shoal::eval {

// The normal distribution has 95% within so many standard deviations.
inline constexpr double kZ95 = 1.959963984540054;

struct Estimate {
  double value = 0;
  double low = 0;  // of the 95% confidence interval
  double high = 0;
};

// Each of `scores` is one independent observation. Shares get
// Wilson's interval, and other figures a percentile interval from 1,000 resamplings. The same scores always
// give the same intervals.
Estimate estimate(Metric metric, std::span<const Score> scores);

// The plain mean of independent estimates. Its interval is recovered from theirs (Zou and Donner 2008).
Estimate mean_of(std::span<const Estimate> estimates);

}  // namespace shoal::eval
