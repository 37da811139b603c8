#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <cstring>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/strings.h"
#include "text/utf8.h"

namespace shoal::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Python adds the four ASCII separators to Unicode's white space.
bool is_space(char32_t c) { return is_white_space(c) || (c >= 0x1C && c <= 0x1F); }

size_t leading_length(std::string_view text, const auto& belongs) {
  size_t length = 0;
  while (length < text.size()) {
    const Utf8Character character = first_character(text.substr(length));
    if (!belongs(character.code_point)) break;
    length += character.length;
  }
  Budget::spend(4 * length);
  return length;
}

List split_at_spaces(std::string_view text, int64_t limit) {
  List parts;
  while (!(text = strip(text, Side::left)).empty()) {
    const size_t length =
        std::ssize(parts) == limit ? text.size() : leading_length(text, std::not_fn(is_space));
    parts.emplace_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  return parts;
}

}  // namespace

std::u32string to_code_points(std::string_view text) {
  Budget::spend(sizeof(char32_t) * text.size());
  return code_points_of(text);
}

std::string to_utf8(std::u32string_view code_points) {
  std::string text;
  for (const char32_t code_point : code_points) append_utf8(text, code_point);
  return text;
}

void append(std::string& text, std::string_view more) {
  check_text_size(text.size() + more.size());
  Budget::spend(more.size());
  text += more;
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  const auto* found =
      static_cast<const char*>(memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  Budget::spend((found != nullptr ? found - text.data() : text.size()) - from + part.size());
  return found != nullptr ? found - text.data() : kNotFound;
}

std::string_view strip(std::string_view text, Side side, const Value& characters) {
  const bool strips_space = characters.is(Type::none);
  const std::u32string set = strips_space ? U"" : to_code_points(characters.text());
  const auto is_stripped = [&](char32_t c) {
    Budget::spend(4 + set.size());
    return strips_space ? is_space(c) : set.find(c) != kNotFound;
  };
  if (side != Side::right) text.remove_prefix(leading_length(text, is_stripped));
  while (side != Side::left && !text.empty() && is_stripped(last_character(text).code_point)) {
    text.remove_suffix(last_character(text).length);
  }
  return text;
}

List split(std::string_view text, const Value& separator, int64_t limit) {
  if (separator.is(Type::none)) return split_at_spaces(text, limit);
  if (separator.text().empty()) fail("cannot split at an empty separator");
  List parts;
  while (std::ssize(parts) != limit) {
    const size_t at = find_text(text, separator.text());
    if (at == kNotFound) break;
    parts.emplace_back(text.substr(0, at));
    text.remove_prefix(at + separator.text().size());
  }
  parts.emplace_back(text);
  return parts;
}

List split_lines(std::string_view text) {
  constexpr std::u32string_view kLineEnds = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  List lines;
  while (!text.empty()) {
    const size_t length = leading_length(text, [&](char32_t c) { return kLineEnds.find(c) == kNotFound; });
    lines.emplace_back(text.substr(0, length));
    text.remove_prefix(length);
    if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : first_character(text).length);
  }
  return lines;
}

std::string replace(std::string_view text, std::string_view old_part, std::string_view new_part,
                    int64_t limit) {
  std::string result;
  for (int64_t count = 0; count != limit; ++count) {
    Budget::spend_steps();
    const size_t at = find_text(text, old_part);
    if (at == kNotFound) break;
    append(result, text.substr(0, at));
    append(result, new_part);
    text.remove_prefix(at + old_part.size());
    if (text.empty()) break;
    // The empty string is found before each character, and at the end.
    const size_t skipped = old_part.empty() ? first_character(text).length : 0;
    append(result, text.substr(0, skipped));
    text.remove_prefix(skipped);
  }
  append(result, text);
  return result;
}

std::string change_case(std::string_view text, Case style) {
  std::string result;
  bool after_letter = false;
  for (const char32_t code_point : to_code_points(text)) {
    const auto c = static_cast<int32_t>(code_point);
    const bool starts_word =
        style == Case::title ? !after_letter : style == Case::capitalized && result.empty();
    append_utf8(result, style == Case::upper ? utf8proc_toupper(c)
                        : starts_word        ? utf8proc_totitle(c)
                                             : utf8proc_tolower(c));
    after_letter = utf8proc_tolower(c) != utf8proc_toupper(c);
  }
  return result;
}

}  // namespace shoal::jinja
