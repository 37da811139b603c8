#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

// Python's string operations, on valid UTF-8.
namespace shoal::jinja {

enum class Side { left, right, both };
enum class Case { lower, upper, capitalized, title };

std::u32string to_code_points(std::string_view text);
std::string to_utf8(std::u32string_view code_points);

// Appends within the limits on size and work.
void append(std::string& text, std::string_view more);
// In linear time. A byte offset, or npos.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

// Strips any of `characters`, or white space if that is none.
std::string_view strip(std::string_view text, Side side, const Value& characters = None());
// Splits at white space if `separator` is none. A negative limit is no limit.
List split(std::string_view text, const Value& separator, int64_t limit);
List split_lines(std::string_view text);
std::string replace(std::string_view text, std::string_view old_part, std::string_view new_part,
                    int64_t limit);
// Maps one character to one: the few that Python expands, such as U+00DF to "SS", differ.
std::string change_case(std::string_view text, Case style);

}  // namespace shoal::jinja
