#pragma once

#include <cstdint>
#include <limits>

#include "base/token_mask.h"

// The operands of the device's part in sampling. A rank has a shard of each row of logits.

namespace shoal {

// The most tokens that a rank lists for a row.
inline constexpr int64_t kMaxCandidates = 256;

// Pads a list of candidates, with a logit of kNoLogit.
inline constexpr int32_t kNoToken = std::numeric_limits<int32_t>::max();
inline constexpr float kNoLogit = -std::numeric_limits<float>::infinity();

struct Candidate {
  float logit = kNoLogit;
  int32_t token = kNoToken;
};

// Higher logits first, and of equal ones the lower id, so that every layout picks the same.
constexpr bool is_better(const Candidate& a, const Candidate& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

// Either is kNoLogit where the shard has no answer.
struct LogitSummary {
  float log_sum_exp = 0;
  float known_logit = 0;
};

// Is added to a token's logit. kNoLogit bans the token.
struct TokenBias {
  int32_t token = 0;
  float bias = 0;
};

// What depends on the tokens that a sequence holds so far.
struct Penalties {
  constexpr bool is_neutral() const {
    return repetition == 1 && presence == 0 && frequency == 0 && no_repeat_ngram_size == 0;
  }

  float repetition = 1;
  float presence = 0;  // these two count only the tokens after the prompt
  float frequency = 0;
  int32_t no_repeat_ngram_size = 0;  // 0 is off
  int32_t prompt_length = 0;
};

// How one row of logits changes: by the mask, by the biases, and then by the penalties in their order.
struct Adjustment {
  int32_t first_bias = 0;  // its biases are of this shard, one to a token, in order of the tokens
  int32_t bias_count = 0;
  int32_t first_mask_word = -1;  // the one that holds the shard's first token; -1 if it has no mask
  Penalties penalties;
  int32_t first_page = 0;  // as in StepSequence
  int32_t length = 0;      // of the sequence, or 0 if the penalties are neutral
};

struct AdjustedRows {
  const Adjustment* rows = nullptr;
  const TokenBias* biases = nullptr;
  const int32_t* tokens = nullptr;  // in each slot of the cache
  const int32_t* pages = nullptr;
  const uint32_t* mask_words = nullptr;  // parts of TokenMasks
};

// Which tokens of a row a rank lists, so that the one to be sampled is among those of all ranks.
//
// A token's score is logit / temperature + gumbel_noise, and the highest score among the tokens that a cut
// keeps is a sample from them. Every cut keeps the best tokens down to some place. A chain therefore holds
// the sample for any cut: it starts with the highest score, and goes on with the highest among the tokens
// that are better than the last, up to the best token.
struct Draw {
  uint64_t noise_key = 0;
  float temperature = 0;  // if positive, the list is a chain; otherwise it is the best tokens in order
  int32_t count =
      0;  // the most to list. A chain that this cuts short, to two or more, still ends with the best token
};

struct Contender {
  Candidate adjusted;
  float raw_logit = kNoLogit;
  float score = kNoLogit;  // in a chain
};

// Asks for the tokens of a row that are better than `bound`.
struct LeadQuery {
  int32_t row = 0;
  Candidate bound;
  float peak = 0;                 // the row's best logit
  float inverse_temperature = 0;  // if 0, they are only counted
};

// Their weights, exp((logit - peak) / temperature), are whole numbers of this, so that the sum does not
// depend on the order or the layout.
inline constexpr float kLeadWeightUnit = 0x1p-40F;

struct Lead {
  uint64_t count = 0;
  uint64_t weight = 0;
};

}  // namespace shoal
