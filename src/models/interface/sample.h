#pragma once

#include <cstdint>
#include <vector>

#include "shoal/request.h"

namespace shoal {

struct Sample {
  int64_t sequence = 0;
  bool is_sampled = true;  // false for a known token, and for `values`
  bool is_finite = true;   // false if the logits held NaN or infinity
  TokenLogprob token;
  std::vector<TokenLogprob> top_logprobs;
  std::vector<float> values;  // a hidden state, or a task's outputs
};

// One entry for each of Step::samples, or for the task.
using StepResult = std::vector<Sample>;

}  // namespace shoal
