#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Plain operations on text. White space and case are Unicode's; invalid UTF-8 counts as U+FFFD.

namespace shoal {

std::string_view trimmed(std::string_view text);
std::vector<std::string_view> split_words(std::string_view text);
std::string lower_case(std::string_view text);
std::u32string code_points_of(std::string_view text);

// With the delimiter between the two. Without one, with a space unless they have white space there already.
std::string joined(std::string_view before, const std::optional<std::string>& delimiter,
                   std::string_view after);

// For HTML and XML, in text and in attributes. Control characters become U+FFFD.
std::string escape_markup(std::string_view text);

// Absent unless all of the text is one finite decimal number.
std::optional<double> parse_number(std::string_view text);
std::optional<int64_t> parse_integer(std::string_view text);

// Levenshtein's.
template <typename Text>
int64_t edit_distance(const Text& from, const Text& to) {
  std::vector<int64_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const auto letter : from) {
    int64_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const int64_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace shoal
