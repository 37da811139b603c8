#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "device/lora.h"
#include "device/paged_batch.h"
#include "device/sampling.h"
#include "image/image_input.h"

namespace shoal {

// For a row that an image's feature replaces: an id whose embedding is zero, and which penalties still know.
constexpr int32_t blanked(int32_t token) { return ~token; }

// Adds image features to rows of the step's embedding. The first stage holds one image's features at a time,
// and a use of that one does not carry it.
struct ImageUse {
  std::shared_ptr<const ImageInput> image;
  std::vector<int32_t> rows;
  std::vector<int32_t> features;  // one per row
  int32_t adapter = kNoAdapter;
};

struct Sampling {
  float temperature = 0;  // 0 is greedy
  float top_p = 1;
  int32_t top_k = 0;  // 0 is off
  uint64_t seed = 0;
  int32_t top_logprobs = 0;
  float min_p = 0;
};

// Asks for the token that follows one row of the step.
struct SampleRequest {
  int64_t sequence = 0;
  int32_t row = 0;
  int32_t known_token = -1;  // if set, this token is scored and none is sampled
  Sampling sampling;
  Penalties penalties;
  std::vector<TokenBias> biases;  // added before those
  TokenMask mask;
  bool returns_hidden_state = false;  // the row after the final norm, in place of a token
};

// Starts a page or a recurrent state as a copy of another.
struct CacheCopy {
  int32_t from = 0;
  int32_t to = 0;
};

// The inputs of work that a family runs on the ranks beside its decoder. Only the family knows their meaning.
struct FamilyTask {
  int64_t sequence = 0;
  std::vector<std::vector<float>> inputs;
};

// A ragged batch: prompt chunks and single decode tokens of many sequences, one row per token.
struct Step {
  std::vector<int32_t> token_ids;
  std::vector<int32_t> positions;  // in the sequence
  std::vector<RotaryPosition> rotary_positions;
  std::vector<int32_t> vision_rows;  // ascending; see Prompt::vision_tokens
  std::vector<int32_t> cache_slots;  // page * kPageTokens + offset
  std::vector<int32_t> adapters;     // rows past its end take none
  std::vector<int32_t> block_ends;   // as in PagedBatch; rows past its end are in none
  std::vector<StepSequence> sequences;
  std::vector<int32_t> pages;
  std::vector<CacheCopy> copies;        // of pages; made in order, before anything else
  std::vector<CacheCopy> state_copies;  // likewise
  std::vector<ImageUse> images;         // only the first stage is sent these
  bool has_images = false;
  std::vector<SampleRequest> samples;      // in order of rows
  std::shared_ptr<const FamilyTask> task;  // a step with one has nothing else
  bool is_for_draft_model = false;         // then only the rank that holds that model runs it
};

}  // namespace shoal
