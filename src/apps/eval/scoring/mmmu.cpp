#include "apps/eval/scoring/mmmu.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>

#include "apps/eval/scoring/answers.h"
#include "apps/eval/scoring/choice_reader.h"
#include "apps/eval/scoring/numbers.h"
#include "base/digest.h"
#include "text/regex.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

std::string_view without_outer(std::string_view text, char mark) {
  text.remove_prefix(std::min(text.find_first_not_of(mark), text.size()));
  return text.substr(0, text.find_last_not_of(mark) + 1);
}

// The choice whose spelling stands last in the text.
std::optional<size_t> last_named(std::string_view text, size_t count,
                                 const std::function<std::string(size_t)>& spelling) {
  std::optional<size_t> last;
  size_t last_place = 0;
  for (size_t choice = 0; choice < count; ++choice) {
    const size_t place = text.rfind(spelling(choice));
    if (place == std::string_view::npos || (last && place <= last_place)) continue;
    last = choice;
    last_place = place;
  }
  return last;
}

std::optional<size_t> named_choice(std::string_view completion, const std::vector<std::string>& choices) {
  constexpr size_t kLongestBareReply = 5;  // in words
  for (const char mark : std::string_view(",.!?;:'")) completion = without_outer(completion, mark);
  const std::string text = fmt::format(" {} ", completion);
  auto found = last_named(text, choices.size(), [](size_t it) { return "(" + letter_of(it) + ")"; });
  if (!found) found = last_named(text, choices.size(), [](size_t it) { return " " + letter_of(it) + " "; });
  if (found || split_words(text).size() <= kLongestBareReply) return found;
  return last_named(lower_case(text), choices.size(), [&](size_t it) { return lower_case(choices[it]); });
}

// Of each line, the shortest part that follows a word such as "thus". Without any, all of the text.
std::vector<std::string> conclusions_in(std::string_view completion) {
  static const Regex lines("[^\n]+");
  const std::string text = lower_case(without_outer(completion, '.'));
  std::vector<std::string> conclusions;
  for (const std::string_view line : lines.captures(text)) {
    std::string_view shortest;
    for (const std::string_view cue :
         {"could be ", "so ", "is ", "thus ", "therefore ", "final ", "answer ", "result ", "="}) {
      const size_t place = line.rfind(cue);
      const bool is_last_line = line.data() + line.size() == text.data() + text.size();
      if (place == std::string_view::npos || (cue == "=" && !is_last_line)) continue;
      const std::string_view rest = trimmed(line.substr(place + cue.size()));
      if (shortest.empty() || rest.size() < shortest.size()) shortest = rest;
    }
    const bool is_a_mark = shortest.size() == 1 && shortest.find_first_of(":,.!?;'") == 0;
    if (!shortest.empty() && !is_a_mark) conclusions.emplace_back(shortest);
  }
  return conclusions.empty() ? std::vector{text} : conclusions;
}

// What texts can be compared by: a number by its value to two decimals, and any other by its letters.
struct Readings {
  void add(std::string_view text) {
    std::string digits(trimmed(text));
    std::erase(digits, ',');
    if (const std::optional<double> number = parse_number(digits)) {
      numbers.insert(rounded(*number, 2));
    } else if (const std::string words = lower_case(trimmed(text)); code_points_of(words).size() == 1) {
      // A lone character would be found in any word.
      texts.insert({" " + words, words + " "});
    } else {
      texts.insert(words);
    }
  }

  std::set<std::string> numbers;
  std::set<std::string> texts;
};

bool states_an_answer(std::string_view completion, const std::vector<std::string>& answers) {
  static const Regex number(
      R"(-?(?:[0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?\b|[0-9]*\.[0-9]+))");
  Readings said;
  for (const std::string& conclusion : conclusions_in(completion)) {
    said.add(conclusion);
    for (const std::string_view digits : number.captures(conclusion)) said.add(digits);
  }
  Readings meant;
  for (const std::string& answer : answers) meant.add(answer);
  const auto is_said = [&](const std::string& part) {
    return std::ranges::any_of(said.texts,
                               [&](const std::string& it) { return it.find(part) != std::string::npos; });
  };
  return std::ranges::any_of(meant.numbers,
                             [&](const std::string& it) { return said.numbers.contains(it); }) ||
         std::ranges::any_of(meant.texts, is_said);
}

}  // namespace

Judgement judge_mmmu(const Item& item, std::string_view completion, bool guesses) {
  if (item.choices.empty()) return {{{states_an_answer(completion, item.answers) ? 1.0 : 0.0}}};
  const std::optional<size_t> named = named_choice(completion, item.choices);
  if (named) return judge_choice(item, named);
  if (!guesses) return judge_choice(item, choice_in(completion, item.choices));
  return as_guess(judge_choice(item, short_digest_of(item.id) % item.choices.size()));
}

}  // namespace shoal::eval
