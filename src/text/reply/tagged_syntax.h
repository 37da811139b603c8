#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "text/reply/call_style.h"
#include "text/reply/reply_syntax.h"

namespace shoal {

struct ThinkingTags {
  std::string_view opening;
  std::string_view closing;
};

inline constexpr auto kThinkingTags = std::to_array<ThinkingTags>(
    {{"<think>", "</think>"}, {"<thinking>", "</thinking>"}, {"[THINK]", "[/THINK]"}});

// What a chat template shows of its model's replies.
struct ReplyHabits {
  std::optional<ThinkingTags> thinking;
  const CallStyle* calls = &CallStyle::shown_by("");
  bool shows_tools = false;
  // Else only the tokenizer has the tags. Such a model would use them to escape a grammar, and never close
  // them.
  bool shows_thinking = false;
};

// Thinking between tags, and then an answer, tool calls, or both.
std::unique_ptr<const ReplySyntax> make_tagged_syntax(const ReplyHabits& habits);

}  // namespace shoal
