#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/step.h"
#include "device/operands.h"

// The arithmetic of sampling, on the host.

namespace shoal {

// Whether the ranks' best tokens and their own draws are too little, so that the whole row must be gathered.
bool needs_whole_row(const Sampling& sampling);
// Whether the token is the best of the ranks' own draws, with no cut or penalty to apply first.
bool draws_from_all(const Sampling& sampling);
// How many of its best tokens each rank must offer.
int64_t candidates_needed(const Sampling& sampling);

// Makes the tokens already seen less likely, as transformers does. `row` is indexed by token.
void penalize_repeats(std::span<Candidate> row, std::vector<int32_t> seen, float penalty);

// Applies temperature, top-k and top-p, in that order, and draws. `candidates` is the whole vocabulary, or
// holds at least its `top_k` best.
int32_t choose_token(std::vector<Candidate> candidates, const Sampling& sampling, uint64_t noise_key);

}  // namespace shoal
