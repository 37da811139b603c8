#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shoal {

// Where the text stands that a regular expression describes.
enum class RegexPlace : uint8_t {
  bare,
  in_json,  // between the quotes of a string, so with its escapes
  either,   // then it holds no character that would need one
};

// XGrammar reads `.`, \W and the like more widely than Python or JavaScript do, and knows no JSON escapes.
// This spells out each set of characters, with only those that both languages put in it. Throws an
// InputError.
std::string plain_regex(std::string_view pattern, RegexPlace place);

}  // namespace shoal
