#include "apps/eval/scoring/thinking.h"

#include <algorithm>

#include "text/reply/tagged_syntax.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

// Where the tag's last occurrence ends in the completion's text, which may hide it if it is a special token.
std::optional<size_t> end_of_tag(std::string_view tag, const Result& completion, const Tokenizer* tokenizer) {
  if (const size_t at = completion.text.rfind(tag); at != std::string::npos) return at + tag.size();
  const std::optional<int32_t> id = tokenizer != nullptr ? tokenizer->find(tag) : std::nullopt;
  if (!id || !tokenizer->is_special(*id)) return std::nullopt;
  const auto last = std::ranges::find(completion.token_ids.rbegin(), completion.token_ids.rend(), *id);
  if (last == completion.token_ids.rend()) return std::nullopt;
  const std::string before =
      tokenizer->decode({completion.token_ids.begin(), last.base()}, /*skip_special_tokens=*/true);
  return std::min(before.size(), completion.text.size());
}

}  // namespace

bool opens_thinking(std::span<const int32_t> prompt, const Tokenizer* tokenizer) {
  constexpr size_t kTailTokens = 16;
  if (tokenizer == nullptr) return false;
  const std::string tail =
      tokenizer->decode(prompt.last(std::min(prompt.size(), kTailTokens)), /*skip_special_tokens=*/false);
  return std::ranges::any_of(kThinkingTags,
                             [&](const ThinkingTags& tags) { return trimmed(tail).ends_with(tags.opening); });
}

std::optional<std::string> answer_after_thinking(const Result& completion, bool was_opened,
                                                 const Tokenizer* tokenizer) {
  if (completion.reasoning) return completion.text;
  for (const ThinkingTags& tags : kThinkingTags) {
    const std::optional<size_t> opened = end_of_tag(tags.opening, completion, tokenizer);
    const std::optional<size_t> closed = end_of_tag(tags.closing, completion, tokenizer);
    if (opened || closed) return opened > closed ? "" : completion.text.substr(closed.value_or(0));
  }
  return was_opened ? std::optional<std::string>("") : std::nullopt;
}

}  // namespace shoal::eval
