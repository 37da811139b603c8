#include "engine/token_choice.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/random.h"

namespace shoal {
namespace {

// Keeps the fewest best tokens that together have `top_p` of the probability.
void cut_to_nucleus(std::vector<Candidate>& candidates, const Sampling& sampling) {
  const float peak = std::ranges::min(candidates, is_better).logit;
  const auto weight_of = [&](const Candidate& candidate) -> double {
    return std::exp((candidate.logit - peak) / sampling.temperature);
  };
  double total = 0;
  for (const Candidate& candidate : candidates) total += weight_of(candidate);
  // All tokens below this weigh less than the cut-off tail together, so they need not be sorted.
  const double least_weight = total * (1 - sampling.top_p) / static_cast<double>(candidates.size());
  const double least_logit = peak + (sampling.temperature * std::log(least_weight));
  std::erase_if(candidates, [&](const Candidate& candidate) {
    return candidate.logit < std::min<double>(least_logit, peak);
  });
  std::ranges::sort(candidates, is_better);

  size_t kept = 0;
  for (double sum = 0; kept < candidates.size() && sum < total * sampling.top_p; ++kept) {
    sum += weight_of(candidates[kept]);
  }
  candidates.resize(std::max<size_t>(kept, 1));
}

void cut_below_peak(std::vector<Candidate>& candidates, const Sampling& sampling) {
  const float least =
      std::ranges::min(candidates, is_better).logit + (sampling.temperature * std::log(sampling.min_p));
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.logit < least; });
}

// As transformers does.
void penalize_repeats(std::span<Candidate> row, std::vector<int32_t> seen, float penalty) {
  std::ranges::sort(seen);
  seen.erase(std::ranges::unique(seen).begin(), seen.end());
  for (const int32_t token : seen) {
    if (token >= std::ssize(row)) break;
    float& logit = row[token].logit;
    logit = logit < 0 ? logit * penalty : logit / penalty;
  }
}

void ban_all_but(std::span<Candidate> row, const std::vector<int32_t>& allowed) {
  for (Candidate& candidate : row) {
    if (std::ranges::count(allowed, candidate.token) == 0) {
      candidate.logit = -std::numeric_limits<float>::infinity();
    }
  }
}

void add_biases(std::span<Candidate> row, const std::vector<TokenBias>& biases) {
  for (const auto& [token, bias] : biases) {
    if (token < std::ssize(row)) row[token].logit += bias;
  }
}

bool has_cut_by_probability(const Sampling& sampling) { return sampling.top_p < 1 || sampling.min_p > 0; }

}  // namespace

bool samples_from_all(const SampleRequest& request) {
  return request.sampling.temperature > 0 && request.sampling.top_k == 0 && !needs_whole_row(request);
}

bool needs_whole_row(const SampleRequest& request) {
  const Sampling& sampling = request.sampling;
  if (!request.biases.empty() || !request.penalties.empty() || !request.allowed_tokens.empty()) return true;
  if (sampling.repetition_penalty != 1 || sampling.top_logprobs > kMaxCandidates) return true;
  return sampling.temperature > 0 &&
         (sampling.top_k == 0 ? has_cut_by_probability(sampling) : sampling.top_k > kMaxCandidates);
}

int64_t candidates_needed(const SampleRequest& request) {
  const Sampling& sampling = request.sampling;
  if (needs_whole_row(request)) return 1;
  return std::max({1, sampling.top_logprobs, sampling.temperature > 0 ? sampling.top_k : 0});
}

void adjust_logits(std::span<Candidate> row, const SampleRequest& request) {
  if (!request.allowed_tokens.empty()) ban_all_but(row, request.allowed_tokens);
  add_biases(row, request.biases);
  penalize_repeats(row, request.seen_tokens, request.sampling.repetition_penalty);
  add_biases(row, request.penalties);
}

int32_t choose_token(std::vector<Candidate> candidates, const Sampling& sampling, uint64_t noise_key) {
  // If every token is banned, the first is taken, as by an argmax.
  if (sampling.temperature > 0 && std::isfinite(std::ranges::min(candidates, is_better).logit)) {
    if (sampling.top_k > 0 && sampling.top_k < std::ssize(candidates)) {
      // Sorted, so that the sum below does not depend on how ranks shared the tokens out.
      std::ranges::partial_sort(candidates, candidates.begin() + sampling.top_k, is_better);
      candidates.resize(sampling.top_k);
    }
    if (sampling.top_p < 1) cut_to_nucleus(candidates, sampling);
    if (sampling.min_p > 0) cut_below_peak(candidates, sampling);
    const float inverse = 1 / sampling.temperature;
    for (Candidate& candidate : candidates) {
      candidate.logit = (candidate.logit * inverse) + gumbel_noise(noise_key, candidate.token);
    }
  }
  return std::ranges::min(candidates, is_better).token;
}

}  // namespace shoal
