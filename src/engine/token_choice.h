#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "device/operands.h"
#include "layers/step.h"

// The arithmetic of sampling, on the host.

namespace shoal {

// Whether the ranks' best tokens and their own samples are too little, so that the whole row must be
// gathered.
bool needs_whole_row(const SampleRequest& request);
// Whether the token is the best of the ranks' own samples, with no cut or penalty to apply first.
bool samples_from_all(const SampleRequest& request);
// How many of its best tokens each rank must offer.
int64_t candidates_needed(const SampleRequest& request);

// Applies the allowed tokens, the biases, the repetition penalty and the other penalties, in that order.
// `row` is indexed by token.
void adjust_logits(std::span<Candidate> row, const SampleRequest& request);

// Applies temperature, top-k, top-p and min-p, in that order, and samples. `candidates` is the whole
// vocabulary, or holds at least its `top_k` best.
int32_t choose_token(std::vector<Candidate> candidates, const Sampling& sampling, uint64_t noise_key);

}  // namespace shoal
