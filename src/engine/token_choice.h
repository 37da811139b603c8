#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/range.h"
#include "device/sampling.h"
#include "layers/step.h"

// The host's part in sampling: from the few tokens that the ranks list for a row, to the one that is taken.

namespace shoal {

// On average a chain is shorter than 14 tokens. One of over 64 has a chance below 1e-20.
inline constexpr int32_t kMaxChainLength = 64;

// What each rank is to list.
Draw draw_for(const Sampling& sampling, uint64_t noise_key);
// Whether the choice may have to ask the ranks for more.
bool may_ask_for_leads(const Sampling& sampling);

// Applies temperature, top-k, top-p and min-p, in that order, and samples.
//
// Of a chain it takes the first token that the cuts keep, for which it asks how many tokens and how much
// probability lead each. Its questions depend on no rounding, so all ranks have the same.
class TokenChoice {
 public:
  // `contenders` are the ranks' lists for the draw, in any order. `row` goes into the questions.
  TokenChoice(const Sampling& sampling, const Draw& draw, int32_t row, std::vector<Contender> contenders);

  // At most kMaxChainLength, and none once it has chosen.
  const std::vector<LeadQuery>& questions() const { return questions_; }
  // With the sums over all ranks.
  void answer(std::span<const Lead> leads);
  const Contender& chosen() const { return contenders_.front(); }

 private:
  void choose_among_best(uint64_t noise_key);
  void join_chains();
  void ask_for_border();
  void narrow_border(std::span<const Lead> leads);
  void ask_for_chain(const Candidate& border);
  void choose_from_chain(std::span<const Lead> leads);
  bool passes_min_p(const Contender& contender, float peak) const;

  Sampling sampling_;
  int32_t row_;
  std::vector<Contender> contenders_;
  std::vector<LeadQuery> questions_;
  // Top-p counts within the top k. While their end is being searched, it lies between these two places.
  std::optional<Range> border_;
};

}  // namespace shoal
