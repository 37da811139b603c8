#pragma once

#include <span>

#include "apps/eval/scoring/score.h"

namespace shoal::eval {

// A perplexity's completion holds the scored tokens. Masks must be `width` by `height`.
Judgement judge(Metric metric, const Item& item, const Result& completion, int64_t width = 0,
                int64_t height = 0);
// What `multiple_choice_norm` chooses by.
double per_character(double log_likelihood, std::string_view choice);
Judgement judge_likelihoods(const Item& item, std::span<const double> log_likelihoods);
Score score_of_failure(Metric metric, const Item& item);

}  // namespace shoal::eval
