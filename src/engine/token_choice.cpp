#include "engine/token_choice.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/random.h"

namespace shoal {
namespace {

constexpr int kTokenBits = 31;
constexpr uint32_t kSignBit = 0x80000000;

bool has_short_top_k(const Sampling& sampling) {
  return sampling.top_k > 0 && sampling.top_k <= kMaxCandidates;
}

// Numbers all possible candidates, from the worst to the best.
int64_t place_of(const Candidate& candidate) {
  const auto bits = std::bit_cast<uint32_t>(candidate.logit);
  const uint32_t rising = (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
  return (int64_t{rising} << kTokenBits) | (kNoToken - candidate.token);
}

Candidate candidate_at(int64_t place) {
  const auto rising = static_cast<uint32_t>(place >> kTokenBits);
  return {std::bit_cast<float>((rising & kSignBit) != 0 ? rising ^ kSignBit : ~rising),
          kNoToken - static_cast<int32_t>(place & kNoToken)};
}

Candidate by_score(const Contender& contender) { return {contender.score, contender.adjusted.token}; }

}  // namespace

bool may_ask_for_leads(const Sampling& sampling) {
  return sampling.temperature > 0 && !has_short_top_k(sampling) && (sampling.top_k > 0 || sampling.top_p < 1);
}

Draw draw_for(const Sampling& sampling, uint64_t noise_key) {
  if (sampling.temperature == 0) return {.count = 1};
  if (has_short_top_k(sampling)) return {.noise_key = noise_key, .count = sampling.top_k};
  return {noise_key, sampling.temperature,
          may_ask_for_leads(sampling) || sampling.min_p > 0 ? kMaxChainLength : 1};
}

TokenChoice::TokenChoice(const Sampling& sampling, const Draw& draw, int32_t row,
                         std::vector<Contender> contenders)
    : sampling_(sampling), row_(row), contenders_(std::move(contenders)) {
  std::erase_if(contenders_, [](const Contender& contender) { return contender.adjusted.token == kNoToken; });
  std::ranges::sort(contenders_, is_better, &Contender::adjusted);
  const Candidate best = contenders_.at(0).adjusted;
  // If every token is banned, the first is taken, as by an argmax.
  if (sampling.temperature == 0 || !std::isfinite(best.logit)) return;
  if (draw.temperature == 0) {
    choose_among_best(draw.noise_key);
    return;
  }
  join_chains();
  if (contenders_.size() == 1 || !may_ask_for_leads(sampling)) {
    choose_from_chain({});
  } else if (sampling.top_k > 0 && sampling.top_p < 1) {
    border_ = {place_of({}), place_of(best)};
    ask_for_border();
  } else {
    ask_for_chain({});
  }
}

bool TokenChoice::passes_min_p(const Contender& contender, float peak) const {
  return sampling_.min_p == 0 ||
         contender.adjusted.logit >= peak + (sampling_.temperature * std::log(sampling_.min_p));
}

void TokenChoice::choose_among_best(uint64_t noise_key) {
  contenders_.resize(std::min<size_t>(contenders_.size(), sampling_.top_k));
  const float peak = contenders_.front().adjusted.logit;
  const auto weight_of = [&](const Contender& contender) -> double {
    return std::exp((contender.adjusted.logit - peak) / sampling_.temperature);
  };
  double total = 0;
  for (const Contender& contender : contenders_) total += weight_of(contender);
  const float inverse = 1 / sampling_.temperature;
  size_t kept = 0;
  for (double lead = 0; kept < contenders_.size(); ++kept) {
    Contender& next = contenders_[kept];
    if (kept > 0 && ((sampling_.top_p < 1 && lead >= total * sampling_.top_p) || !passes_min_p(next, peak))) {
      break;
    }
    next.score = (next.adjusted.logit * inverse) + gumbel_noise(noise_key, next.adjusted.token);
    lead += weight_of(next);
  }
  contenders_ = {std::ranges::min(std::span(contenders_).first(kept), is_better, by_score)};
}

// A token stays if no better one has a higher score.
void TokenChoice::join_chains() {
  std::vector<Contender> chain;
  for (const Contender& contender : contenders_) {
    if (chain.empty() || is_better(by_score(contender), by_score(chain.back()))) chain.push_back(contender);
  }
  if (std::ssize(chain) > kMaxChainLength) {
    chain.erase(chain.begin() + 1, chain.end() - (kMaxChainLength - 1));
  }
  contenders_.assign(chain.rbegin(), chain.rend());
}

void TokenChoice::ask_for_border() {
  constexpr int64_t kParts = 16;
  const Range border = border_.value_or(Range());
  const int64_t step = ceil_div(border.size() / 2, kParts / 2);
  questions_.clear();
  for (int64_t below_end = 1; below_end < kParts && below_end * step < border.size(); ++below_end) {
    questions_.push_back({.row = row_, .bound = candidate_at(border.end - (below_end * step))});
  }
}

void TokenChoice::narrow_border(std::span<const Lead> leads) {
  Range border = border_.value_or(Range());
  for (size_t i = 0; i < leads.size(); ++i) {
    const int64_t place = place_of(questions_[i].bound);
    const auto wanted = static_cast<uint64_t>(sampling_.top_k);
    if (leads[i].count >= wanted) border.begin = place;
    if (leads[i].count <= wanted) border.end = place;
    if (leads[i].count >= wanted) break;
  }
  if (border.size() > 1) {
    border_ = border;
    ask_for_border();
  } else {
    border_.reset();
    ask_for_chain(candidate_at(border.begin));
  }
}

// Nothing leads the chain's last token, so its question is for all tokens before the border.
void TokenChoice::ask_for_chain(const Candidate& border) {
  questions_.clear();
  for (const Contender& contender : contenders_) {
    questions_.push_back({row_, contender.adjusted, contenders_.back().adjusted.logit,
                          sampling_.top_p < 1 ? 1 / sampling_.temperature : 0});
  }
  questions_.back().bound = border;
}

void TokenChoice::choose_from_chain(std::span<const Lead> leads) {
  const auto is_kept = [&](size_t index) {
    if (!passes_min_p(contenders_[index], contenders_.back().adjusted.logit)) return false;
    if (leads.empty()) return true;
    const Lead& lead = leads[index];
    return (sampling_.top_k == 0 || lead.count < static_cast<uint64_t>(sampling_.top_k)) &&
           (sampling_.top_p >= 1 ||
            static_cast<double>(lead.weight) < static_cast<double>(leads.back().weight) * sampling_.top_p);
  };
  size_t first = 0;
  while (first + 1 < contenders_.size() && !is_kept(first)) ++first;
  contenders_ = {contenders_[first]};
  questions_.clear();
}

void TokenChoice::answer(std::span<const Lead> leads) {
  if (border_) {
    narrow_border(leads);
  } else if (!questions_.empty()) {
    choose_from_chain(leads);
  }
}

}  // namespace shoal
