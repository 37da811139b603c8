#include "apps/eval/intervals.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/random.h"
#include "base/statistics.h"

namespace shoal::eval {

namespace {

// It is made for scores of 0 or 1. Scores in between vary less, so for them it errs on the wide side.
Estimate wilson(double share, size_t count) {
  constexpr double kZ = 1.959963984540054;
  const double pull = kZ * kZ / static_cast<double>(count);
  const double centre = share + (pull / 2);
  const double spread = std::sqrt((pull * share * (1 - share)) + (pull * pull / 4));
  return {share, std::clamp((centre - spread) / (1 + pull), 0.0, share),
          std::clamp((centre + spread) / (1 + pull), share, 1.0)};
}

// For each figure.
std::vector<std::vector<double>> resample(Metric metric, size_t figure_count, std::span<const Score> scores) {
  constexpr uint64_t kResamplings = 1000;
  std::vector<std::vector<double>> resampled(figure_count);
  for (uint64_t round = 0; round < kResamplings; ++round) {
    const uint64_t key = random_bits(0, round);
    Score sum = {.weight = 0};
    for (uint64_t draw = 0; draw < scores.size(); ++draw) {
      sum += scores[((random_bits(key, draw) >> 32) * scores.size()) >> 32];
    }
    for (size_t figure = 0; figure < figure_count; ++figure) {
      resampled[figure].push_back(figure_of(metric, sum, figure));
    }
  }
  return resampled;
}

}  // namespace

std::vector<Estimate> estimate(Metric metric, size_t figure_count, std::span<const Score> scores) {
  constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();
  std::vector<Estimate> estimates(figure_count, {kUnknown, kUnknown, kUnknown});
  if (figure_count == 0 || scores.empty()) return estimates;
  Score sum = {.weight = 0};
  for (const Score& score : scores) sum += score;
  std::vector<std::vector<double>> resampled;
  if (!is_share(metric)) resampled = resample(metric, figure_count, scores);
  for (size_t figure = 0; figure < figure_count; ++figure) {
    const double value = figure_of(metric, sum, figure);
    // Resampling cannot show errors that have not occurred.
    if (is_share(metric) || (metric == Metric::cer && value == 0)) {
      estimates[figure] = wilson(std::clamp(value, 0.0, 1.0), scores.size());
    } else {
      estimates[figure] = {value, quantile(resampled[figure], 0.025), quantile(resampled[figure], 0.975)};
    }
  }
  return estimates;
}

}  // namespace shoal::eval
