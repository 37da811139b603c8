#include "device/cpu/logits.h"

#include <algorithm>
#include <limits>

#include "base/random.h"

namespace shoal::cpu {
namespace {

constexpr float kNone = -std::numeric_limits<float>::infinity();

void find_best(std::span<const float> logits, int64_t first_token, std::span<Candidate> best) {
  // A heap with the worst on top. Ids rise, so a logit that only equals it is no better.
  std::ranges::fill(best, Candidate{kNone, kNoToken});
  float worst = kNone;
  for (size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] > worst) {
      std::ranges::pop_heap(best, is_better);
      best.back() = {logits[i], static_cast<int32_t>(first_token + i)};
      std::ranges::push_heap(best, is_better);
      worst = best.front().logit;
    }
  }
  std::ranges::sort_heap(best, is_better);
}

void sampled(std::span<const float> logits, int64_t first_token, const LogitQuery& query,
             const Candidate& likeliest, LogitSummary& summary) {
  const float inverse = 1 / query.temperature;
  const auto consider = [&](const Candidate& candidate) {
    const float scaled = candidate.logit * inverse;
    // Most tokens cannot win whatever their noise, which saves its two logarithms.
    if (scaled + kMaxGumbelNoise < summary.sampled_score) return;
    const float score = scaled + gumbel_noise(query.noise_key, candidate.token);
    if (is_better({score, candidate.token}, {summary.sampled_score, summary.sampled.token})) {
      summary.sampled_score = score;
      summary.sampled = candidate;
    }
  };
  consider(likeliest);
  for (size_t i = 0; i < logits.size(); ++i) consider({logits[i], static_cast<int32_t>(first_token + i)});
}

}  // namespace

LogitSummary summarize_row(const Kernels& kernels, std::span<const float> logits, int64_t first_token,
                           const LogitQuery& query, std::span<Candidate> best) {
  find_best(logits, first_token, best);
  const int64_t known = query.known_token - first_token;
  LogitSummary summary = {.log_sum_exp = kernels.log_sum_exp(logits.data(), std::ssize(logits)),
                          .known_logit = known >= 0 && known < std::ssize(logits) ? logits[known] : kNone,
                          .sampled_score = kNone};
  if (query.temperature > 0) sampled(logits, first_token, query, best.front(), summary);
  return summary;
}

}  // namespace shoal::cpu
