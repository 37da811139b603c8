#include "device/cpu/logits.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>
#include <vector>

#include "base/random.h"
#include "device/paged_batch.h"

namespace shoal::cpu {
namespace {

// `words` start with the one that holds the row's first token. Most words allow all their tokens or none.
void apply_mask(const LogitRow& row, const uint32_t* words) {
  const int64_t skipped = row.first_token % kTokensPerMaskWord;
  const int64_t end = skipped + std::ssize(row.logits);
  for (int64_t first = 0; first < end; first += kTokensPerMaskWord, ++words) {
    if (*words == ~0U) continue;
    const int64_t last = std::min(first + kTokensPerMaskWord, end);
    for (int64_t bit = std::max(first, skipped); bit < last; ++bit) {
      if (*words == 0 || !allows_token(words, bit - first)) row.logits[bit - skipped] = kNoLogit;
    }
  }
}

// As transformers and vLLM do.
void penalize(const LogitRow& row, const Penalties& penalties, std::span<const int32_t> history) {
  std::unordered_map<int32_t, float> output_counts;
  for (int64_t position = 0; position < std::ssize(history); ++position) {
    if (row.has(history[position])) {
      output_counts[history[position]] += position < penalties.prompt_length ? 0 : 1;
    }
  }
  for (const auto& [token, count] : output_counts) {
    float& logit = row.logits[token - row.first_token];
    logit = logit < 0 ? logit * penalties.repetition : logit / penalties.repetition;
    if (count > 0) logit -= penalties.presence + (penalties.frequency * count);
  }
}

void ban_repeated_ngrams(const LogitRow& row, size_t size, std::span<const int32_t> history) {
  for (size_t last = size - 1; last < history.size(); ++last) {
    if (row.has(history[last]) &&
        std::ranges::equal(history.first(last).last(size - 1), history.last(size - 1))) {
      row.logits[history[last] - row.first_token] = kNoLogit;
    }
  }
}

// The highest score among the tokens that are better than `bound`, of which `likeliest` is one.
Candidate highest_score(const LogitRow& row, const Draw& draw, const Candidate& likeliest,
                        const Candidate& bound) {
  const float inverse = 1 / draw.temperature;
  Candidate best = {(likeliest.logit * inverse) + gumbel_noise(draw.noise_key, likeliest.token),
                    likeliest.token};
  for (size_t i = 0; i < row.logits.size(); ++i) {
    const Candidate candidate = row.at(i);
    const float scaled = candidate.logit * inverse;
    if (scaled + kMaxGumbelNoise < best.logit || !is_better(candidate, bound)) continue;
    // Noise is below -ln(1 - uniform), which saves most tokens its two logarithms.
    const auto leading_ones =
        static_cast<float>(std::countl_one(noise_bits(draw.noise_key, candidate.token)));
    if (scaled + (0.7F * (leading_ones + 1)) < best.logit) continue;
    const Candidate scored = {scaled + gumbel_noise(draw.noise_key, candidate.token), candidate.token};
    if (is_better(scored, best)) best = scored;
  }
  return best;
}

// Of equal logits the earlier token is better. Without that test in them, both loops are vectorized.
uint64_t count_better(const LogitRow& row, const Candidate& bound) {
  const int64_t earlier = std::clamp<int64_t>(bound.token - row.first_token, 0, std::ssize(row.logits));
  uint32_t count = 0;
  for (const float logit : row.logits.first(earlier)) count += logit >= bound.logit ? 1 : 0;
  for (const float logit : row.logits.subspan(earlier)) count += logit > bound.logit ? 1 : 0;
  return count;
}

}  // namespace

void find_best(const LogitRow& row, std::span<Candidate> best) {
  // A heap with the worst on top. Ids rise, so a logit that only equals it is no better.
  std::ranges::fill(best, Candidate());
  float worst = kNoLogit;
  for (size_t i = 0; i < row.logits.size(); ++i) {
    if (row.logits[i] > worst) {
      std::ranges::pop_heap(best, is_better);
      best.back() = row.at(i);
      std::ranges::push_heap(best, is_better);
      worst = best.front().logit;
    }
  }
  std::ranges::sort_heap(best, is_better);
}

void adjust_row(const LogitRow& row, const Adjustment& adjustment, const AdjustedRows& all) {
  if (adjustment.first_mask_word >= 0) apply_mask(row, all.mask_words + adjustment.first_mask_word);
  for (const auto& [token, bias] : std::span(all.biases + adjustment.first_bias, adjustment.bias_count)) {
    row.logits[token - row.first_token] += bias;
  }
  std::vector<int32_t> history(adjustment.length);
  for (int64_t position = 0; position < adjustment.length; ++position) {
    const int64_t page = all.pages[adjustment.first_page + (position / kPageTokens)];
    history[position] = all.tokens[(page * kPageTokens) + (position % kPageTokens)];
  }
  penalize(row, adjustment.penalties, history);
  if (const int32_t size = adjustment.penalties.no_repeat_ngram_size; size > 0) {
    ban_repeated_ngrams(row, size, history);
  }
}

void list_contenders(const LogitRow& raw, const LogitRow& adjusted, const Draw& draw,
                     std::span<Contender> list) {
  std::ranges::fill(list, Contender());
  if (draw.count == 0 || raw.logits.empty()) return;
  std::vector<Candidate> best(draw.temperature > 0 ? 1 : draw.count);
  find_best(adjusted, best);
  if (best.front().token == kNoToken) best.front() = adjusted.at(0);
  if (draw.temperature == 0 || !std::isfinite(best.front().logit)) {
    for (size_t i = 0; i < best.size(); ++i) list[i] = {best[i], raw.logit_of(best[i].token), best[i].logit};
    return;
  }
  Candidate bound;
  for (int32_t place = 0; place < draw.count && bound.token != best.front().token; ++place) {
    if (place > 0 && place + 1 == draw.count) bound = best.front();
    const auto [score, token] = highest_score(adjusted, draw, best.front(), bound);
    bound = {adjusted.logit_of(token), token};
    list[place] = {bound, raw.logit_of(token), score};
  }
}

Lead measure_lead(const LogitRow& row, const LeadQuery& query) {
  constexpr float kLeastExponent = -28;  // below which a weight is less than one unit
  Lead lead = {.count = count_better(row, query.bound)};
  if (query.inverse_temperature == 0) return lead;
  for (size_t i = 0; i < row.logits.size(); ++i) {
    const float exponent = (row.logits[i] - query.peak) * query.inverse_temperature;
    if (exponent > kLeastExponent && is_better(row.at(i), query.bound)) {
      lead.weight += static_cast<int64_t>(std::exp(exponent) / kLeadWeightUnit);
    }
  }
  return lead;
}

}  // namespace shoal::cpu
