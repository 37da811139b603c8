#include "text/grammar/matcher.h"

#include <xgrammar/matcher.h>

#include <algorithm>
#include <functional>

#include "text/grammar/compiled_grammar.h"

namespace shoal {

struct GrammarMatcher::State {
  std::shared_ptr<const CompiledGrammar> compiled;
  xgrammar::GrammarMatcher matcher;
  std::vector<int32_t> accepted;
};

GrammarMatcher::GrammarMatcher(std::shared_ptr<const CompiledGrammar> grammar) {
  xgrammar::GrammarMatcher matcher(grammar->grammar);
  state_ = std::make_unique<State>(State{std::move(grammar), std::move(matcher)});
}

GrammarMatcher::~GrammarMatcher() = default;

bool GrammarMatcher::accepts(std::span<const int32_t> output) {
  auto& [compiled, matcher, accepted] = *state_;
  const auto [kept, next] = std::ranges::mismatch(accepted, output);
  if (kept != accepted.end()) matcher.Rollback(static_cast<int>(accepted.end() - kept));
  accepted.erase(kept, accepted.end());
  for (const int32_t token : std::span(next, output.end())) {
    if (matcher.IsTerminated() || !matcher.AcceptToken(token)) return false;
    accepted.push_back(token);
  }
  return true;
}

TokenMask GrammarMatcher::mask_after(std::span<const int32_t> output) {
  if (!accepts(output) || state_->matcher.IsTerminated()) return {};
  const auto& [tokens, successors_by_lead] = *state_->compiled->vocabulary;
  int64_t words = xgrammar::GetBitmaskSize(tokens.GetVocabSize());
  TokenMask mask(words);
  DLTensor tensor = {.data = mask.data(),
                     .device = {kDLCPU, 0},
                     .ndim = 1,
                     .dtype = xgrammar::GetBitmaskDLType(),
                     .shape = &words};
  state_->matcher.FillNextTokenBitmask(&tensor);
  if (output.empty()) return mask;
  const auto successors = successors_by_lead.find(tokens.GetDecodedVocab()[output.back()].back());
  if (successors != successors_by_lead.end()) {
    std::ranges::transform(mask, successors->second, mask.begin(), std::bit_and());
  }
  return mask;
}

bool GrammarMatcher::only_ends(TokenMask mask) const {
  if (mask.empty()) return false;
  for (const int32_t id : state_->matcher.GetStopTokenIds()) {
    mask[id / kTokensPerMaskWord] &= ~(1U << (id % kTokensPerMaskWord));
  }
  return std::ranges::count(mask, 0U) == std::ssize(mask);
}

}  // namespace shoal
