#include "text/reply/pieces.h"

#include <algorithm>
#include <utility>

namespace shoal {

void UnreadText::append(std::string_view piece, bool is_last) {
  text_ += piece;
  is_complete_ = is_last;
}

UnreadText::Span UnreadText::take_until(std::span<const std::string_view> marks) {
  const auto take = [&](size_t length, std::string_view mark) {
    Span span = {text_.substr(0, length), mark};
    drop(length + mark.size());
    return span;
  };
  for (size_t start = 0; start < text_.size(); ++start) {
    const std::string_view rest = std::string_view(text_).substr(start);
    for (const std::string_view mark : marks) {
      if (rest.starts_with(mark)) return take(start, mark);
      if (!is_complete_ && mark.starts_with(rest)) return take(start, {});
    }
  }
  return take(text_.size(), {});
}

std::optional<bool> UnreadText::take_at(size_t start, std::string_view prefix) {
  const std::string_view rest = std::string_view(text_).substr(start);
  if (rest.starts_with(prefix)) {
    drop(start + prefix.size());
    return true;
  }
  return !is_complete_ && prefix.starts_with(rest) ? std::nullopt : std::optional(false);
}

std::optional<bool> UnreadText::take_prefix(std::string_view prefix) { return take_at(0, prefix); }

std::optional<bool> UnreadText::take_after_spaces(std::string_view prefix) {
  return take_at(std::min(text_.find_first_not_of(kSpaces), text_.size()), prefix);
}

std::string Trimmer::pass(std::string_view piece) {
  std::string passed;
  for (const char c : piece) {
    if (!is_space(c)) {
      passed += std::exchange(spaces_, {}) + c;
      has_begun_ = true;
    } else if (has_begun_) {
      spaces_ += c;
    }
  }
  return passed;
}

bool JsonNesting::add(char c) {
  if (is_in_string_) {
    is_in_string_ = is_escaped_ || c != '"';
    is_escaped_ = !is_escaped_ && c == '\\';
    return false;
  }
  is_in_string_ = c == '"';
  if (c == '{' || c == '[') ++depth_;
  if (c == '}' || c == ']') --depth_;
  return !is_in_string_;
}

}  // namespace shoal
