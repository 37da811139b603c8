#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// Finds the choice that an answer means, and the count that an answer or a completion means.

namespace shoal::eval {

inline constexpr size_t kMaxChoices = 26;

inline std::string letter_of(size_t choice) { return {static_cast<char>('A' + choice)}; }

// An answer is a letter, a choice's text, or an index from 0. Throws if it is none of them or could be two.
// Without choices, which the prompt then lists itself, any letter will do.
size_t right_choice(std::string_view answer, bool is_index, const std::vector<std::string>& choices);

// A completion that names several things settles on none.
template <typename T>
std::optional<T> only_one_of(const std::set<T>& found) {
  return found.size() == 1 ? std::optional(*found.begin()) : std::nullopt;
}

// "3", "3.0", "three" or "none".
std::optional<int64_t> parse_count(std::string_view word);
std::optional<int64_t> count_in(std::string_view completion, int64_t points);

}  // namespace shoal::eval
