#include "models/interface/logit_rules.h"

#include <algorithm>
#include <limits>
#include <map>

namespace shoal {
namespace {

constexpr float kBanned = -std::numeric_limits<float>::infinity();

bool ends_with(std::span<const int32_t> tokens, std::span<const int32_t> ending) {
  return tokens.size() >= ending.size() && std::ranges::equal(tokens.last(ending.size()), ending);
}

void ban_repeated_ngrams(std::span<const int32_t> tokens, size_t size, std::vector<TokenBias>& biases) {
  for (size_t last = size - 1; last < tokens.size(); ++last) {
    if (ends_with(tokens.first(last), tokens.last(size - 1))) biases.push_back({tokens[last], kBanned});
  }
}

}  // namespace

void LogitRules::ban(std::vector<int32_t> tokens) {
  if (!tokens.empty()) sequence_biases.push_back({std::move(tokens), kBanned});
}

void LogitRules::apply(std::span<const int32_t> tokens, int64_t prompt_length, SampleRequest& sample) const {
  const std::span output = tokens.subspan(prompt_length);
  for (const auto& [sequence, bias] : sequence_biases) {
    if (ends_with(tokens, std::span(sequence).first(sequence.size() - 1))) {
      sample.biases.push_back({sequence.back(), bias});
    }
  }
  const auto ban_all = [&](const std::vector<int32_t>& ids) {
    for (const int32_t id : ids) sample.biases.push_back({id, kBanned});
  };
  if (output.empty()) {
    ban_all(banned_at_start);
    sample.allowed_tokens = allowed_at_start;
  }
  if (std::ssize(output) < min_tokens) ban_all(stop_ids);
  if (no_repeat_ngram_size > 0) ban_repeated_ngrams(tokens, no_repeat_ngram_size, sample.biases);

  if (presence_penalty == 0 && frequency_penalty == 0) return;
  std::map<int32_t, float> counts;
  for (const int32_t token : output) ++counts[token];
  for (const auto& [token, count] : counts) {
    sample.penalties.push_back({token, -(presence_penalty + (frequency_penalty * count))});
  }
}

}  // namespace shoal
