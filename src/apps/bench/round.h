#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/coordinator.h"

namespace shoal::timing {

// What one pass over some requests took. Time counts as prefill while any request waits for its first token,
// and as decode otherwise.
struct Round {
  double prefill_rate() const { return static_cast<double>(prompt_tokens) / prefill_seconds; }
  double decode_rate() const { return static_cast<double>(decode_tokens) / decode_seconds; }
  double total_rate() const {
    return static_cast<double>(generated_tokens) / (prefill_seconds + decode_seconds);
  }

  int64_t prompt_tokens = 0;
  int64_t generated_tokens = 0;
  double prefill_seconds = 0;
  double decode_seconds = 0;
  int64_t decode_tokens = 0;  // these two within those seconds
  int64_t decode_steps = 0;
  int64_t draft_tokens = 0;
  int64_t accepted_tokens = 0;
  std::vector<double> first_token_seconds;  // with tokenizing, and decoding images
  std::vector<double> token_gap_seconds;
  std::vector<double> request_seconds;
};

// Keeps `batch_size` requests under way until all have ended. Throws an InputError if one fails.
Round run_round(std::span<const Request> requests, int64_t batch_size, const Frontend& frontend,
                Coordinator& coordinator);

// Prompts of random tokens, the same in every run, whose completions are never cut short.
std::vector<Request> random_requests(int64_t count, int64_t prompt_tokens, int64_t decode_tokens,
                                     GenerationOptions options = {.temperature = 0});

}  // namespace shoal::timing
