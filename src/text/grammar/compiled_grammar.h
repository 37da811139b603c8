#pragma once

#include <xgrammar/compiler.h>

#include <map>
#include <memory>
#include <vector>

#include "base/token_mask.h"

// For this folder alone, since it includes XGrammar's headers.
namespace shoal {

struct GrammarVocabulary {
  xgrammar::TokenizerInfo tokens;
  // XGrammar takes any continuation byte after any lead byte. For a token that ends with a lead byte which
  // UTF-8 restricts, these are the tokens that may follow.
  std::map<uint8_t, TokenMask> successors_by_lead;
};

struct CompiledGrammar {
  xgrammar::CompiledGrammar grammar;
  std::shared_ptr<const GrammarVocabulary> vocabulary;
};

}  // namespace shoal
