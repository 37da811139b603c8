#include "models/interface/logit_rules.h"

#include <algorithm>

#include "text/grammar/matcher.h"

namespace shoal {
namespace {

bool ends_with(std::span<const int32_t> tokens, std::span<const int32_t> ending) {
  return tokens.size() >= ending.size() && std::ranges::equal(tokens.last(ending.size()), ending);
}

}  // namespace

void LogitRules::ban(std::vector<int32_t> tokens) {
  if (!tokens.empty()) sequence_biases.push_back({std::move(tokens), kNoLogit});
}

void LogitRules::apply(std::span<const int32_t> tokens, int64_t prompt_length, SampleRequest& sample) const {
  const std::span output = tokens.subspan(prompt_length);
  for (const auto& [sequence, bias] : sequence_biases) {
    if (ends_with(tokens, std::span(sequence).first(sequence.size() - 1))) {
      sample.biases.push_back({sequence.back(), bias});
    }
  }
  const auto ban_all = [&](const std::vector<int32_t>& ids) {
    for (const int32_t id : ids) sample.biases.push_back({id, kNoLogit});
  };
  if (output.empty()) {
    ban_all(banned_at_start);
    for (const int32_t id : allowed_at_start) allow_token(sample.mask, id);
  }
  if (grammar != nullptr) sample.mask = grammar->mask_after(output);
  // An output that its grammar lets go no further ends, however short it is.
  if (std::ssize(output) < min_tokens && (grammar == nullptr || !grammar->only_ends(sample.mask))) {
    ban_all(stop_ids);
  }
  sample.penalties = penalties;
  sample.penalties.prompt_length = static_cast<int32_t>(prompt_length);
}

}  // namespace shoal
