#include "text/strings.h"

#include <utf8proc.h>

#include <charconv>
#include <cmath>
#include <map>

#include "text/utf8.h"

namespace shoal {
namespace {

// Returns what it removed from the front.
std::string_view take_run(std::string_view& text, bool of_spaces) {
  size_t length = 0;
  while (length < text.size()) {
    const Utf8Character character = first_character(text.substr(length));
    if (is_white_space(character.code_point) != of_spaces) break;
    length += character.length;
  }
  const std::string_view run = text.substr(0, length);
  text.remove_prefix(length);
  return run;
}

template <typename Number>
std::optional<Number> parse(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !std::isfinite(static_cast<double>(value))) {
    return std::nullopt;
  }
  return value;
}

}  // namespace

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (take_run(text, true); !text.empty(); take_run(text, true)) words.push_back(take_run(text, false));
  return words;
}

std::string_view trimmed(std::string_view text) {
  take_run(text, true);
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && (static_cast<unsigned char>(text[last]) & 0xC0) == 0x80) --last;
    const Utf8Character character = first_character(text.substr(last));
    if (!is_white_space(character.code_point) || last + character.length != text.size()) break;
    text = text.substr(0, last);
  }
  return text;
}

std::u32string code_points_of(std::string_view text) {
  std::u32string code_points;
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    code_points.push_back(character.code_point);
    text.remove_prefix(character.length);
  }
  return code_points;
}

std::string lower_case(std::string_view text) {
  std::string lowered;
  for (const char32_t letter : code_points_of(text)) {
    append_utf8(lowered, utf8proc_tolower(static_cast<int32_t>(letter)));
  }
  return lowered;
}

std::string joined(std::string_view before, const std::optional<std::string>& delimiter,
                   std::string_view after) {
  const bool are_apart = before.empty() || after.empty() ||
                         is_white_space(last_character(before).code_point) ||
                         is_white_space(first_character(after).code_point);
  return std::string(before).append(delimiter.value_or(are_apart ? "" : " ")).append(after);
}

std::string escape_markup(std::string_view text) {
  static const std::map<char32_t, std::string_view> entities = {
      {'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}, {'\'', "&#39;"}};
  std::string escaped;
  for (const char32_t letter : code_points_of(text)) {
    if (const auto entity = entities.find(letter); entity != entities.end()) {
      escaped += entity->second;
    } else {
      append_utf8(escaped,
                  letter < ' ' && letter != '\t' && letter != '\n' && letter != '\r' ? U'\uFFFD' : letter);
    }
  }
  return escaped;
}

std::optional<double> parse_number(std::string_view text) { return parse<double>(text); }
std::optional<int64_t> parse_integer(std::string_view text) { return parse<int64_t>(text); }

}  // namespace shoal
