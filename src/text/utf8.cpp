#include "text/utf8.h"

#include <utf8proc.h>

#include <array>
#include <cstdint>
#include <utility>

#include "base/error.h"

namespace shoal {
namespace {

// The narrow ranges rule out overlong forms, surrogates and values above U+10FFFF.
std::pair<uint8_t, uint8_t> second_byte_range(uint8_t lead) {
  if (lead == 0xE0) return {0xA0, 0xBF};
  if (lead == 0xED) return {0x80, 0x9F};
  if (lead == 0xF0) return {0x90, 0xBF};
  if (lead == 0xF4) return {0x80, 0x8F};
  return {0x80, 0xBF};
}

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace

Utf8Character first_character(std::string_view bytes) {
  using enum Utf8Character::Status;
  const auto lead = static_cast<uint8_t>(bytes.front());
  if (lead < 0x80) return {valid, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {invalid, U'\uFFFD', 1};

  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  const auto [low, high] = second_byte_range(lead);
  char32_t code_point = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {cut_short, U'\uFFFD', i};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (i == 1 ? byte < low || byte > high : !is_continuation(bytes[i])) return {invalid, U'\uFFFD', i};
    code_point = (code_point << 6) | (byte & 0x3F);
  }
  return {valid, code_point, length};
}

Utf8Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  return first_character(text.substr(start));
}

bool is_one_character(std::string_view text) {
  return !text.empty() && first_character(text).length == text.size();
}

void append_utf8(std::string& text, char32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes = {};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data());
  text.append(bytes.begin(), bytes.begin() + length);
}

size_t valid_utf8_length(std::string_view bytes) {
  size_t offset = 0;
  while (offset < bytes.size()) {
    const Utf8Character character = first_character(bytes.substr(offset));
    if (character.status != Utf8Character::Status::valid) break;
    offset += character.length;
  }
  return offset;
}

std::string as_valid_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const Utf8Character character = first_character(bytes);
    append_utf8(text, character.code_point);
    bytes.remove_prefix(character.length);
  }
  return text;
}

void require_valid_utf8(std::string_view text, std::string_view what) {
  const size_t offset = valid_utf8_length(text);
  if (offset < text.size()) fail("{} is not valid UTF-8 at byte {}", what, offset);
}

bool is_white_space(char32_t code_point) {
  constexpr std::u32string_view kScattered = U" \x85\u00A0\u1680\u2028\u2029\u202F\u205F\u3000";
  return (code_point >= '\t' && code_point <= '\r') || (code_point >= 0x2000 && code_point <= 0x200A) ||
         kScattered.find(code_point) != std::u32string_view::npos;
}

}  // namespace shoal
