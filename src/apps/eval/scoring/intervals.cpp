#include "apps/eval/scoring/intervals.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/random.h"
#include "base/statistics.h"

namespace shoal::eval {

namespace {

// It is made for scores of 0 or 1. Scores in between vary less, so for them it errs on the wide side.
Estimate wilson(double share, size_t count) {
  const double pull = kZ95 * kZ95 / static_cast<double>(count);
  const double centre = share + (pull / 2);
  const double spread = std::sqrt((pull * share * (1 - share)) + (pull * pull / 4));
  return {share, std::clamp((centre - spread) / (1 + pull), 0.0, share),
          std::clamp((centre + spread) / (1 + pull), share, 1.0)};
}

std::vector<double> resample(Metric metric, std::span<const Score> scores) {
  constexpr uint64_t kResamplings = 1000;
  std::vector<double> resampled;
  for (uint64_t round = 0; round < kResamplings; ++round) {
    const uint64_t key = random_bits(0, round);
    Score sum = {.weight = 0};
    for (uint64_t draw = 0; draw < scores.size(); ++draw) {
      sum += scores[((random_bits(key, draw) >> 32) * scores.size()) >> 32];
    }
    resampled.push_back(figure_of(metric, sum));
  }
  return resampled;
}

}  // namespace

Estimate estimate(Metric metric, std::span<const Score> scores) {
  constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();
  if (scores.empty()) return {kUnknown, kUnknown, kUnknown};
  const double value = figure_of(metric, sum_of(scores));
  // Resampling cannot show errors that have not occurred.
  if (is_share(metric) || (metric == Metric::cer && value == 0)) {
    return wilson(std::clamp(value, 0.0, 1.0), scores.size());
  }
  std::vector<double> resampled = resample(metric, scores);
  return {value, quantile(resampled, 0.025), quantile(resampled, 0.975)};
}

Estimate mean_of(std::span<const Estimate> estimates) {
  double sum = 0;
  double below = 0;
  double above = 0;
  for (const Estimate& it : estimates) {
    sum += it.value;
    below = std::hypot(below, it.value - it.low);
    above = std::hypot(above, it.high - it.value);
  }
  const auto count = static_cast<double>(estimates.size());
  return {sum / count, (sum - below) / count, (sum + above) / count};
}

}  // namespace shoal::eval
