#include "apps/eval/scoring/answers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

constexpr std::string_view kPunctuation = ".,:;!?()[]{}*\"'`";

std::string_view bare(std::string_view word) {
  word.remove_prefix(std::min(word.find_first_not_of(kPunctuation), word.size()));
  return word.substr(0, word.find_last_not_of(kPunctuation) + 1);
}

std::optional<size_t> as_letter(std::string_view word, char first, const std::vector<std::string>& choices) {
  const size_t count = choices.empty() ? kMaxChoices : choices.size();
  if (word.size() != 1 || word[0] < first || static_cast<size_t>(word[0] - first) >= count) {
    return std::nullopt;
  }
  return word[0] - first;
}

// Lower-case words between single spaces, with one at each end too.
std::string spaced(std::string_view text) {
  std::string words = " ";
  for (const std::string_view word : split_words(text)) words += lower_case(bare(word)) + " ";
  return words;
}

}  // namespace

size_t right_choice(std::string_view answer, bool is_index, const std::vector<std::string>& choices) {
  const int64_t index = parse_integer(answer).value_or(-1);
  const bool is_in_range = index >= 0 && index < std::ssize(choices);
  if (is_index && is_in_range) return index;
  if (const std::optional<size_t> letter = as_letter(answer, 'A', choices)) return *letter;
  const int64_t quoted = std::ranges::find(choices, answer, trimmed) - choices.begin();
  if (quoted < std::ssize(choices)) {
    if (is_in_range && index != quoted) {
      fail("the answer {} could be the text of choice {} or the index of choice {}; write the letter", answer,
           letter_of(quoted), letter_of(index));
    }
    return quoted;
  }
  if (is_in_range) return index;
  for (const char first : {'A', 'a'}) {
    if (const std::optional<size_t> letter = as_letter(bare(answer), first, choices)) return *letter;
  }
  fail("the answer {} is no letter, text or index (from 0) of the {} choices",
       as_json_string(std::string(answer)), choices.size());
}

std::optional<int64_t> parse_count(std::string_view word) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"zero",     "one",     "two",     "three",     "four",     "five",     "six",
       "seven",    "eight",   "nine",    "ten",       "eleven",   "twelve",   "thirteen",
       "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty"});
  const std::string lowered = lower_case(word);
  if (lowered == "none") return 0;
  const int64_t named = std::ranges::find(kWords, lowered) - kWords.begin();
  if (named < std::ssize(kWords)) return named;
  const double number = parse_number(word).value_or(-1);
  return number >= 0 && number < 1e15 && number == std::floor(number) ? std::optional(std::llround(number))
                                                                      : std::nullopt;
}

std::optional<int64_t> count_in(std::string_view completion, int64_t points) {
  const std::vector<std::string_view> words = split_words(completion);
  if (words.empty()) return std::nullopt;
  if (const std::optional<int64_t> last = parse_count(bare(words.back()))) return last;
  std::set<int64_t> named;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::optional<int64_t> count = parse_count(bare(words[i]));
    if (!count) continue;
    if (i >= 2 && words[i - 2] == "total" && words[i - 1] == "of") return count;
    named.insert(*count);
  }
  if (points > 0) return points;
  if (named.empty() && spaced(completion).find(" no ") != std::string::npos) return 0;
  return only_one_of(named);
}

}  // namespace shoal::eval
