#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace shoal {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";  // U+FFFD

// What a run of bytes begins with.
struct Utf8Character {
  enum class Status { valid, cut_short, invalid };

  Status status;
  char32_t code_point;  // U+FFFD unless valid
  size_t length;        // unless valid, the bytes that one U+FFFD stands for; never 0
};

// Both need at least one byte, and `last_character` needs valid text.
Utf8Character first_character(std::string_view bytes);
Utf8Character last_character(std::string_view text);

bool is_one_character(std::string_view text);
void append_utf8(std::string& text, char32_t code_point);

// The length of the longest prefix that is valid UTF-8.
size_t valid_utf8_length(std::string_view bytes);
// With U+FFFD for what is not.
std::string as_valid_utf8(std::string_view bytes);
// Rejects invalid text with a message that names `what` and the byte offset.
void require_valid_utf8(std::string_view text, std::string_view what);

// Unicode's White_Space property.
bool is_white_space(char32_t code_point);

}  // namespace shoal
