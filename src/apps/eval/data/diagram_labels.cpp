#include "apps/eval/data/diagram_labels.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "apps/eval/scoring/answers.h"
#include "text/strings.h"

namespace shoal::eval {

void word_as_diagram(const Fields& fields, Item& item) {
  const std::vector<std::string> given = std::exchange(item.choices, {});
  const auto place_of = [&](const std::string& choice) {
    return std::ranges::find(item.choices, choice) - item.choices.begin();
  };
  for (size_t i = 0; i < given.size(); ++i) {
    const bool is_wanted = given[i] != "{}" || std::ranges::count(item.answers, letter_of(i)) > 0;
    if (is_wanted && place_of(given[i]) == std::ssize(item.choices)) item.choices.push_back(given[i]);
  }
  if (given.empty()) return;
  for (std::string& answer : item.answers) answer = letter_of(place_of(given.at(answer.front() - 'A')));

  const auto is_label = [](const std::string& it) {
    return it.size() == 1 && std::isalpha(static_cast<unsigned char>(it[0])) != 0;
  };
  const std::string is_labelled = lower_case(fields.text(fields.find("abcLabel")));
  item.shows_letters = is_labelled == "false" || is_labelled == "0" ||
                       std::ranges::count_if(item.choices, is_label) + 1 < std::ssize(item.choices);
  for (std::string& choice : item.choices) {
    if (!item.shows_letters && is_label(choice)) choice[0] = static_cast<char>(std::toupper(choice[0]));
  }
  if (item.answers.empty()) return;
  const std::string& letter = item.answers.front();
  item.worked_answer = item.shows_letters ? letter : item.choices[letter.front() - 'A'];
}

}  // namespace shoal::eval
