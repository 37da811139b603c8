#include "apps/eval/results/figures.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

constexpr std::string_view kPassAt = "pass@";
constexpr std::string_view kMajority = "majority_vote";

// Chen et al. 2021: the chance that k samples, drawn from these, hold a right one.
double pass_at(int64_t k, const std::vector<FinishedItem::Output>& outputs) {
  const int64_t wrong = std::ranges::count_if(outputs, [](const auto& it) { return it.score != 1; });
  double all_wrong = 1;
  for (int64_t drawn = 0; drawn < std::min(k, std::ssize(outputs)); ++drawn) {
    all_wrong *= static_cast<double>(std::max<int64_t>(wrong - drawn, 0)) /
                 static_cast<double>(std::ssize(outputs) - drawn);
  }
  return 1 - all_wrong;
}

void add_figures_of_samples(const Task& task, const Dataset& dataset, std::vector<std::string>& names) {
  const auto [fewest, most] = dataset.sample_counts();
  std::set<int64_t> ks(task.pass_at_k.begin(), task.pass_at_k.end());
  if (!ks.empty() && *ks.rbegin() > fewest) {
    fail("--pass-at-k {0} needs at least {0} samples of each item; give --num-samples {0}", *ks.rbegin());
  }
  const bool has_vote = most > 1 && grades_text(dataset.metric());
  if (has_vote && ks.empty()) ks = {1, fewest};
  for (const int64_t k : ks) names.push_back(fmt::format("{}{}", kPassAt, k));
  if (has_vote) names.emplace_back(kMajority);
}

}  // namespace

std::vector<std::string> figure_names(const Task& task, const Dataset& dataset) {
  if (dataset.metric() == Metric::none) return {};
  std::vector<std::string> names = {name_of(dataset.metric())};
  std::ranges::move(other_values_of(task), std::back_inserter(names));
  add_figures_of_samples(task, dataset, names);
  if (!dataset.originals().empty()) names.emplace_back(kCircularAccuracy);
  return names;
}

Score score_in(std::string_view figure, const FinishedItem& item) {
  if (figure.starts_with(kPassAt)) {
    return {{pass_at(parse_integer(figure.substr(kPassAt.size())).value_or(1), item.outputs)}};
  }
  if (figure == kMajority && item.outputs.size() > 1) return {{item.majority ? item.majority->score : 0}};
  return {{item.score.values[place_of_value(figure)]}, item.score.weight};
}

}  // namespace shoal::eval
