#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "apps/eval/task.h"

namespace shoal::eval {

// An item's part in a metric's figures. Over a set of items, each figure is the sum of their values over the
// sum of their weights.
struct Score {
  std::array<double, 3> values = {};
  double weight = 1;

  Score& operator+=(const Score& other) {
    for (size_t i = 0; i < values.size(); ++i) values[i] += other.values[i];
    weight += other.weight;
    return *this;
  }
};

struct Judgement {
  Score score;
  std::optional<std::string> prediction;  // what the completion was taken for, unless that is its text
};

// The metric's own comes first. `none` has none.
std::vector<std::string> figure_names(Metric metric, bool by_likelihood);
// NaN if nothing was weighed.
double figure_of(Metric metric, const Score& sum, size_t figure = 0);
bool is_lower_better(Metric metric);
// Whether each item scores from 0 to 1.
bool is_share(Metric metric);

// The score against the answer that gives the highest.
double best_of(const Item& item, std::string_view completion,
               double (*compare)(std::string_view, std::string_view));
// 1 if the prediction is one of the answers.
Judgement judge_prediction(const Item& item, std::optional<std::string> prediction);

// A perplexity's completion holds the scored tokens. Masks must be `width` by `height`.
Judgement judge(Metric metric, const Item& item, const Result& completion, int64_t width = 0,
                int64_t height = 0);
Judgement judge_likelihoods(const Item& item, std::span<const double> log_likelihoods);
// Whether failed items are left out, for want of a worst score. Else they are wrong throughout.
bool leaves_out_failures(Metric metric);
Score score_of_failure(Metric metric, const Item& item);

}  // namespace shoal::eval
