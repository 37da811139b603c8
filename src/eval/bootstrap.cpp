#include "eval/bootstrap.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/random.h"
#include "core/statistics.h"

namespace shoal::eval {

std::vector<Estimate> estimate(Metric metric, size_t figure_count, std::span<const Score> scores) {
  constexpr uint64_t kResamplings = 1000;
  if (figure_count == 0) return {};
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
  Score sum = {.weight = 0};
  for (const Score& score : scores) sum += score;
  std::vector<Estimate> estimates(figure_count);
  for (size_t figure = 0; figure < figure_count; ++figure) {
    estimates[figure] = {figure_of(metric, sum, figure), quantile(resampled[figure], 0.025),
                         quantile(resampled[figure], 0.975)};
  }
  return estimates;
}

}  // namespace shoal::eval
