#pragma once

#include <array>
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

// The names of a score's values after the first, which is the metric's own.
std::vector<std::string> other_values_of(const Task& task);
// The place of the value of this name.
size_t place_of_value(std::string_view name);

Score sum_of(std::span<const Score> scores);

struct Judgement {
  Score score;
  std::optional<std::string> prediction;  // what the completion was taken for, unless that is its text
  bool is_unreadable = false;             // no answer was found in it, so any prediction is a guess
};

inline Judgement as_guess(Judgement judgement) {
  judgement.is_unreadable = true;
  return judgement;
}

// NaN if nothing was weighed.
double figure_of(Metric metric, const Score& sum, size_t figure = 0);

// The score against the answer that gives the highest.
double best_of(const Item& item, std::string_view completion,
               double (*compare)(std::string_view, std::string_view));
// 1 if the prediction is one of the answers.
Judgement judge_prediction(const Item& item, std::optional<std::string> prediction);
Judgement judge_choice(const Item& item, std::optional<size_t> choice);

// Whether failed items are left out, for want of a worst score. Else they are wrong throughout.
bool leaves_out_failures(Metric metric);

}  // namespace shoal::eval
