#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "models/interface/prompt_format.h"
#include "text/grammar/compiler.h"

namespace shoal {

// The form of the outputs to one prompt.
struct ReplyForm {
  std::shared_ptr<const ReplyRules> rules;         // null if an output is not taken apart
  std::shared_ptr<const CompiledGrammar> grammar;  // null if it is free
};

// Gives requests their structured outputs, tool calls and thinking, on any thread.
class ReplyPlanner {
 public:
  // The text files and the format must outlive it.
  ReplyPlanner(const TextFiles& text, const PromptFormat& format, int64_t vocabulary_size,
               std::vector<int32_t> stop_ids);

  // It may take seconds for a grammar that is new. Throws an InputError for options that cannot be honoured.
  ReplyForm plan(const Prompt& prompt, const GenerationOptions& options, bool is_chat) const;

  const ReplySyntax& syntax() const { return *syntax_; }
  // The special tokens that belong to the text of an output with a form.
  const std::vector<int32_t>& marks() const { return marks_; }

 private:
  void check_tools(const ReplyRules& rules, bool is_chat) const;

  const TextFiles& text_;
  std::unique_ptr<const ReplySyntax> syntax_;
  std::vector<int32_t> marks_;
  GrammarCompiler compiler_;
  mutable std::once_flag has_warned_of_tools_;
};

// Whether planning a reply may have to compile a grammar.
bool may_need_grammar(const GenerationOptions& options);

}  // namespace shoal
