#include "apps/eval/compare/paired_test.h"

#include <boost/math/distributions/students_t.hpp>
#include <boost/math/special_functions/beta.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

namespace shoal::eval {
namespace {

struct Discordance {
  // Tango 1998: the score statistic for the claim that the true difference is this.
  double z_for(double difference) const {
    const double linear = (((2 * items) - gained + lost) * difference) - gained - lost;
    const double root =
        std::sqrt(std::max((linear * linear) + (8 * items * lost * difference * (1 - difference)), 0.0));
    const double share_lost = (root - linear) / (4 * items);
    return (gained - lost - (items * difference)) /
           std::sqrt(items * ((2 * share_lost) + (difference * (1 - difference))));
  }

  // Of the differences that the data do not reject, the one nearest to `rejected`.
  double bound_towards(double rejected) const {
    double accepted = (gained - lost) / items;
    for (int halving = 0; halving < std::numeric_limits<double>::digits; ++halving) {
      const double middle = (accepted + rejected) / 2;
      (std::abs(z_for(middle)) <= kZ95 ? accepted : rejected) = middle;
    }
    return accepted;
  }

  double items = 0;
  double lost = 0;
  double gained = 0;
};

Difference mcnemar(std::span<const Score> a, std::span<const Score> b) {
  Discordance counts = {static_cast<double>(a.size())};
  for (size_t i = 0; i < a.size(); ++i) {
    counts.lost += a[i].values[0] > b[i].values[0] ? 1 : 0;
    counts.gained += a[i].values[0] < b[i].values[0] ? 1 : 0;
  }
  const auto [items, lost, gained] = counts;
  const double difference = (gained - lost) / items;
  // The chance of so few of one kind, among tosses of a fair coin.
  const double tail =
      lost == gained ? 1 : boost::math::ibeta(std::max(lost, gained), std::min(lost, gained) + 1, 0.5);
  return {{difference, counts.bound_towards(-1), counts.bound_towards(1)},
          std::sqrt(std::max(lost + gained - (items * difference * difference), 0.0)) / items,
          std::min(2 * tail, 1.0),
          "McNemar's exact test"};
}

Difference jackknife(Metric metric, std::span<const Score> a, std::span<const Score> b) {
  constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();
  const Score sum_a = sum_of(a);
  const Score sum_b = sum_of(b);
  const double difference = figure_of(metric, sum_b) - figure_of(metric, sum_a);
  const auto without = [&](const Score& sum, const Score& one) {
    return figure_of(metric, {{sum.values[0] - one.values[0]}, sum.weight - one.weight});
  };
  const auto count = static_cast<double>(a.size());
  double shifts = 0;
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double shift = without(sum_b, b[i]) - without(sum_a, a[i]) - difference;
    shifts += shift;
    squares += shift * shift;
  }
  const double error = std::sqrt(std::max(squares - (shifts * shifts / count), 0.0) * (count - 1) / count);
  Difference result = {{difference, kUnknown, kUnknown}, kUnknown, kUnknown, "paired t-test"};
  if (count < 2 || !std::isfinite(error) || !std::isfinite(difference)) return result;
  const boost::math::students_t distribution(count - 1);
  const double reach = error * boost::math::quantile(distribution, 0.975);
  result.estimate = {difference, difference - reach, difference + reach};
  result.standard_error = error;
  result.p_value = error > 0 ? 2 * boost::math::cdf(distribution, -std::abs(difference) / error)
                             : static_cast<double>(difference == 0);
  return result;
}

}  // namespace

Difference paired_difference(Metric metric, std::span<const Score> a, std::span<const Score> b) {
  const auto is_right_or_wrong = [](const Score& it) {
    return it.weight == 1 && (it.values[0] == 0 || it.values[0] == 1);
  };
  const bool is_binary = is_share(metric) && std::ranges::all_of(a, is_right_or_wrong) &&
                         std::ranges::all_of(b, is_right_or_wrong);
  return is_binary ? mcnemar(a, b) : jackknife(metric, a, b);
}

Difference mean_difference(std::span<const Difference> differences) {
  std::vector<Estimate> estimates;
  double error = 0;
  for (const Difference& it : differences) {
    estimates.push_back(it.estimate);
    error = std::hypot(error, it.standard_error / static_cast<double>(differences.size()));
  }
  const Estimate mean = mean_of(estimates);
  return {mean, error, mean.value == 0 ? 1 : std::erfc(std::abs(mean.value) / error / std::numbers::sqrt2),
          "z-test"};
}

}  // namespace shoal::eval
