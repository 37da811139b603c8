#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/patch_grid.h"
#include "shoal/request.h"

namespace shoal {

// Tokens in a page of the key/value cache.
inline constexpr int64_t kPageTokens = 32;
// The most tokens that a rank offers the sampler per row; beyond it the whole row is gathered.
inline constexpr int64_t kMaxCandidates = 256;

// A token id whose embedding is zero, for a row that a picture's feature replaces.
inline constexpr int32_t kBlankToken = -1;

// Time, row and column. They are equal except within a picture.
using RotaryPosition = std::array<int32_t, 3>;

// One sequence's run of tokens in a step.
struct StepSequence {
  int32_t first_row = 0;
  int32_t token_count = 0;
  int32_t context_length = 0;  // cached tokens once this step's are added
  int32_t first_page = 0;      // where its pages start in Step::pages
  int32_t state = 0;           // its slot among the recurrent states
};

// A preprocessed picture, as its family's image encoder takes it.
struct ImageInput {
  int64_t crop_count = 0;
  std::vector<float> patches;   // [crop][patch][value]
  std::vector<float> coverage;  // [crop][patch]: how much of the patch is picture rather than padding
  PatchGrid grid;               // of a tower that takes any size
};

// Adds image features to rows of the step's embedding. The first stage holds one image's features at a time,
// and a use of that one does not carry it.
struct ImageUse {
  std::shared_ptr<const ImageInput> image;
  std::vector<int32_t> rows;
  std::vector<int32_t> features;  // one per row
};

struct Sampling {
  float temperature = 0;  // 0 is greedy
  float top_p = 1;
  int32_t top_k = 0;  // 0 is off
  float repetition_penalty = 1;
  uint64_t seed = 0;
  int32_t top_logprobs = 0;
  float min_p = 0;
};

// Is added to a token's logit. Minus infinity bans the token.
struct TokenBias {
  int32_t token = 0;
  float bias = 0;
};

// Asks for the token that follows one row of the step.
struct SampleRequest {
  int64_t sequence = 0;
  int32_t row = 0;
  int32_t known_token = -1;  // if set, this token is scored and none is drawn
  Sampling sampling;
  std::vector<int32_t> seen_tokens;  // only with a repetition penalty
  std::vector<TokenBias> biases;     // added before that penalty
  std::vector<TokenBias> penalties;  // added after it
  std::vector<int32_t> choices;      // if any, the likeliest of these is taken, and of equals the first
  bool wants_hidden = false;         // the row after the final norm, in place of a token
};

// Starts a page or a recurrent state as a copy of another.
struct CacheCopy {
  int32_t from = 0;
  int32_t to = 0;
};

// What a policy's action head turns into actions.
struct ActionInput {
  struct FlowStep {
    float time = 0;
    float delta = 0;  // actions += delta * velocity(actions, time)
  };

  int64_t sequence = 0;
  std::vector<float> plan;     // the decoder's hidden rows
  std::vector<float> patches;  // of the picture
  std::vector<float> state;    // the robot's, normalized
  std::vector<float> noise;
  std::vector<FlowStep> schedule;
};

// A ragged batch: prompt chunks and single decode tokens of many sequences, one row per token.
struct Step {
  std::vector<int32_t> token_ids;
  std::vector<int32_t> positions;  // in the sequence
  std::vector<RotaryPosition> rotary_positions;
  std::vector<uint8_t> uses_image_expert;
  std::vector<int32_t> cache_slots;  // page * kPageTokens + offset
  std::vector<StepSequence> sequences;
  std::vector<int32_t> pages;
  std::vector<CacheCopy> copies;        // of pages; made in order, before anything else
  std::vector<CacheCopy> state_copies;  // likewise
  std::vector<ImageUse> images;
  std::vector<SampleRequest> samples;         // in order of rows
  std::shared_ptr<const ActionInput> action;  // a step with one has nothing else
};

struct Sample {
  int64_t sequence = 0;
  bool is_drawn = true;   // false for a known token, and for `values`
  bool is_finite = true;  // false if the logits held NaN or infinity
  TokenLogprob token;
  std::vector<TokenLogprob> top_logprobs;
  std::vector<float> values;  // a hidden row, or actions
};

// One entry for each of Step::samples, or for the action.
using StepResult = std::vector<Sample>;

}  // namespace shoal
