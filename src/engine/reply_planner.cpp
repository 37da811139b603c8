#include "engine/reply_planner.h"

#include "base/error.h"
#include "base/log.h"
#include "text/reply/reply_rules.h"

namespace shoal {
namespace {

std::vector<int32_t> special_ids_of(const std::vector<std::string>& marks, const Tokenizer* tokenizer) {
  std::vector<int32_t> ids;
  for (const std::string& mark : marks) {
    const std::optional<int32_t> id = tokenizer != nullptr ? tokenizer->find(mark) : std::nullopt;
    if (id && tokenizer->is_special(*id)) ids.push_back(*id);
  }
  return ids;
}

}  // namespace

ReplyPlanner::ReplyPlanner(const TextFiles& text, const PromptFormat& format, int64_t vocabulary_size,
                           std::vector<int32_t> stop_ids)
    : text_(text),
      syntax_(format.reply_syntax()),
      marks_(special_ids_of(syntax_->marks(), text.loaded)),
      compiler_({text.loaded, vocabulary_size, std::move(stop_ids), marks_}) {}

void ReplyPlanner::check_tools(const ReplyRules& rules, bool is_chat) const {
  if (rules.tools.empty()) return;
  if (!is_chat) {
    throw BadKey("tools", "tools need the chat format, which a raw prompt and token ids leave out");
  }
  if (syntax_->shows_tools() || rules.must_call) return;
  // Many clients offer tools with every message, and an answer without a call is one that they allow.
  std::call_once(has_warned_of_tools_, [] {
    log_warning(
        "the model does not see the tools, since its chat template has no place for them; force a call with "
        "tool_choice, or give another template with --chat-template");
  });
}

ReplyForm ReplyPlanner::plan(const Prompt& prompt, const GenerationOptions& options, bool is_chat) const {
  constexpr size_t kCueTokens = 32;
  ReplyRules rules = ReplyRules::read(options);
  check_tools(rules, is_chat);
  const bool has_form = rules.answer || !rules.tools.empty();
  if (!has_form && (!is_chat || !options.skip_special_tokens || text_.loaded == nullptr)) return {};
  const std::span ids = prompt.token_ids;
  rules.cue =
      text_.tokenizer().decode(ids.last(std::min(ids.size(), kCueTokens)), /*skip_special_tokens=*/false);

  ReplyForm form;
  if (rules.needs_grammar()) {
    const OrderedJson format = is_chat ? syntax_->grammar(rules) : rules.answer.value_or(nullptr);
    try {
      form.grammar = compiler_.compile(format);
    } catch (const InputError& error) {
      throw BadKey(rules.key_of_grammar(), fmt::format("{}: {}", rules.key_of_grammar(), error.what()));
    }
  }
  if (is_chat) form.rules = std::make_shared<const ReplyRules>(std::move(rules));
  return form;
}

bool may_need_grammar(const GenerationOptions& options) {
  return options.response_format || options.structured_outputs || options.tools;
}

}  // namespace shoal
