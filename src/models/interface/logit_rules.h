#pragma once

#include <memory>
#include <span>
#include <vector>

#include "layers/step.h"

namespace shoal {

class GrammarMatcher;

// The settings that bias or ban tokens according to what a sequence holds so far. The scheduler works out the
// biases, a short list for each row, and the masks. The penalties need the whole sequence, which the last
// stage has on its device.
struct LogitRules {
  // Applies to the last token wherever the others have just come.
  struct SequenceBias {
    std::vector<int32_t> tokens;
    float bias = 0;
  };

  void ban(std::vector<int32_t> tokens);
  // Fills in the sample's mask, biases and penalties, for the token that follows `tokens`.
  void apply(std::span<const int32_t> tokens, int64_t prompt_length, SampleRequest& sample) const;

  std::vector<SequenceBias> sequence_biases;
  std::vector<int32_t> banned_at_start;   // of the output
  std::vector<int32_t> allowed_at_start;  // if there are any, no others are
  std::vector<int32_t> stop_ids;          // banned until the output has `min_tokens`
  int64_t min_tokens = 0;
  Penalties penalties;                      // but for the length of the prompt
  std::shared_ptr<GrammarMatcher> grammar;  // of this sequence alone, if its output is constrained
};

}  // namespace shoal
