#include "apps/eval/scoring/score.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "apps/eval/scoring/answers.h"

namespace shoal::eval {

std::vector<std::string> other_values_of(const Task& task) {
  if (task.metric == Metric::pointing) return {"precision", "recall"};
  if (task.by_likelihood) return {"multiple_choice_norm"};
  if (task.flexible_pattern) return {"flexible_extract"};
  return {};
}

size_t place_of_value(std::string_view name) {
  if (name == "recall") return 2;
  return name == "precision" || name == "multiple_choice_norm" || name == "flexible_extract" ? 1 : 0;
}

Score sum_of(std::span<const Score> scores) {
  Score sum = {.weight = 0};
  for (const Score& score : scores) sum += score;
  return sum;
}

double best_of(const Item& item, std::string_view completion,
               double (*compare)(std::string_view, std::string_view)) {
  double best = 0;
  for (const std::string& answer : item.answers) best = std::max(best, compare(completion, answer));
  return best;
}

Judgement judge_prediction(const Item& item, std::optional<std::string> prediction) {
  if (!prediction) return {.is_unreadable = true};
  return {{{std::ranges::count(item.answers, *prediction) > 0 ? 1.0 : 0.0}}, std::move(prediction)};
}

Judgement judge_choice(const Item& item, std::optional<size_t> choice) {
  return judge_prediction(item, choice ? std::optional(letter_of(*choice)) : std::nullopt);
}

double figure_of(Metric metric, const Score& sum, size_t figure) {
  if (metric == Metric::none) return std::numeric_limits<double>::quiet_NaN();
  if (metric == Metric::perplexity) return std::exp(sum.values[figure] / sum.weight);
  if (metric == Metric::action_mse) return sum.values[figure] / sum.weight;
  // Errors on a blank page still count.
  return sum.values[figure] / std::max(sum.weight, 1.0);
}

bool leaves_out_failures(Metric metric) {
  return metric == Metric::perplexity || metric == Metric::action_mse;
}

}  // namespace shoal::eval
