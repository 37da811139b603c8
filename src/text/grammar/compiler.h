#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/json.h"
#include "text/tokenizer.h"

namespace shoal {

struct CompiledGrammar;

// Works out which tokens a grammar allows where, through XGrammar. Safe to use from several threads, of which
// only one compiles a given grammar. The latest grammars are kept, and so are the errors of the latest bad
// ones.
class GrammarCompiler {
 public:
  struct Tokens {
    const Tokenizer* tokenizer = nullptr;  // must outlive the compiler
    int64_t count = 0;                     // that have a logit
    std::vector<int32_t> stop_ids;
    std::vector<int32_t> marks;  // the only special tokens that a grammar may match by their text
  };

  // It costs nothing until the first grammar.
  explicit GrammarCompiler(Tokens tokens);
  GrammarCompiler(const GrammarCompiler&) = delete;
  GrammarCompiler& operator=(const GrammarCompiler&) = delete;
  ~GrammarCompiler();

  // `format` is one of XGrammar's structural tags; see formats.h. Throws an InputError for one that is
  // malformed or too large, or that would be enforced only in part.
  std::shared_ptr<const CompiledGrammar> compile(const OrderedJson& format) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
