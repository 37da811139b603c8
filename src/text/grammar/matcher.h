#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/token_mask.h"

namespace shoal {

struct CompiledGrammar;

// Follows one output through a grammar. Each call names the whole output so far, and the matcher goes back to
// where that differs from the last, so draft tokens and preemptions need no care. For one thread at a time.
class GrammarMatcher {
 public:
  explicit GrammarMatcher(std::shared_ptr<const CompiledGrammar> grammar);
  GrammarMatcher(const GrammarMatcher&) = delete;
  GrammarMatcher& operator=(const GrammarMatcher&) = delete;
  ~GrammarMatcher();

  // Whether the grammar has a text that starts so.
  bool accepts(std::span<const int32_t> output);
  // The tokens that may come next, with the stop tokens only if the text is complete. It is empty after
  // tokens that nothing can follow, as in a draft that will be rejected.
  TokenMask mask_after(std::span<const int32_t> output);
  // Whether a mask allows nothing but stop tokens.
  bool only_ends(TokenMask mask) const;
  // Why it has given up, as on a grammar that is too slow to follow. It then accepts nothing.
  const std::optional<std::string>& problem() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
