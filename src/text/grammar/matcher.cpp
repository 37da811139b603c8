#include "text/grammar/matcher.h"

#include <xgrammar/matcher.h>

#include <algorithm>
#include <functional>

#include "text/grammar/compiled_grammar.h"
#include "text/grammar/xgrammar_watch.h"

namespace shoal {

struct GrammarMatcher::State {
  // The work holds up every other request, and no failure of it may end the job.
  template <typename Work>
  auto watched(const Work& work) -> decltype(work()) try {
    constexpr double kMaxSeconds = 1;
    if (problem) return {};
    XGrammarWatch watch(kMaxSeconds);  // NOLINT(misc-const-correctness): XGrammar changes it
    if (matcher.IsNull()) matcher = xgrammar::GrammarMatcher(compiled->grammar);
    return work();
  } catch (const std::exception& error) {
    problem = error.what();
    return {};
  }

  bool go_to(std::span<const int32_t> output) {
    const auto [kept, next] = std::ranges::mismatch(accepted, output);
    if (kept != accepted.end()) matcher.Rollback(static_cast<int>(accepted.end() - kept));
    accepted.erase(kept, accepted.end());
    for (const int32_t token : std::span(next, output.end())) {
      if (matcher.IsTerminated() || !matcher.AcceptToken(token)) return false;
      accepted.push_back(token);
    }
    return true;
  }

  TokenMask next_mask() {
    const auto& [tokens, successors_by_lead] = *compiled->vocabulary;
    int64_t words = xgrammar::GetBitmaskSize(tokens.GetVocabSize());
    TokenMask mask(words);
    DLTensor tensor = {.data = mask.data(),
                       .device = {kDLCPU, 0},
                       .ndim = 1,
                       .dtype = xgrammar::GetBitmaskDLType(),
                       .shape = &words};
    matcher.FillNextTokenBitmask(&tensor);
    if (accepted.empty()) return mask;
    const auto successors = successors_by_lead.find(tokens.GetDecodedVocab()[accepted.back()].back());
    if (successors != successors_by_lead.end()) {
      std::ranges::transform(mask, successors->second, mask.begin(), std::bit_and());
    }
    return mask;
  }

  std::shared_ptr<const CompiledGrammar> compiled;
  xgrammar::GrammarMatcher matcher{xgrammar::NullObj()};
  std::vector<int32_t> accepted;
  std::optional<std::string> problem;
};

GrammarMatcher::GrammarMatcher(std::shared_ptr<const CompiledGrammar> grammar)
    : state_(std::make_unique<State>(State{std::move(grammar)})) {}

GrammarMatcher::~GrammarMatcher() = default;

bool GrammarMatcher::accepts(std::span<const int32_t> output) {
  return state_->watched([&] { return state_->go_to(output); });
}

TokenMask GrammarMatcher::mask_after(std::span<const int32_t> output) {
  return state_->watched([&] {
    return state_->go_to(output) && !state_->matcher.IsTerminated() ? state_->next_mask() : TokenMask();
  });
}

const std::optional<std::string>& GrammarMatcher::problem() const { return state_->problem; }

bool GrammarMatcher::only_ends(TokenMask mask) const {
  if (mask.empty()) return false;
  for (const int32_t id : state_->matcher.GetStopTokenIds()) {
    mask[id / kTokensPerMaskWord] &= ~(1U << (id % kTokensPerMaskWord));
  }
  return std::ranges::count(mask, 0U) == std::ssize(mask);
}

}  // namespace shoal
