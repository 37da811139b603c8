#include "apps/eval/scoring/deitke_scoring.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>

#include "apps/eval/scoring/answers.h"
#include "apps/eval/scoring/choice_reader.h"
#include "apps/eval/scoring/mmmu.h"
#include "apps/eval/scoring/text_scores.h"
#include "apps/eval/scoring/vqa.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

// What follows the first "Answer:", or else the most frequent line, of equals the earliest.
std::string cleaned(std::string_view completion) {
  constexpr std::string_view kCue = "Answer:";
  if (const size_t cue = completion.find(kCue); cue != std::string_view::npos) {
    completion.remove_prefix(cue + kCue.size());
    return std::string(trimmed(completion.substr(0, completion.find(kCue))));
  }
  std::vector<std::string> lines;
  std::map<std::string, int> counts;
  std::istringstream text{std::string(completion)};
  for (std::string line; std::getline(text, line);) {
    ++counts[lines.emplace_back(fmt::to_string(fmt::join(split_words(line), " ")))];
  }
  return lines.empty() ? ""
                       : std::ranges::max(lines, {}, [&](const std::string& line) { return counts[line]; });
}

// Some choice is always taken: an equal one, else the only one that holds the completion, else the nearest.
size_t nearest_choice(const std::string& completion, const Item& item) {
  // A prompt that lists its own choices has four, unless the completion is a later letter.
  const size_t unlisted = completion.size() == 1 ? kMaxChoices : 4;
  std::vector<std::u32string> shown(item.choices.empty() ? unlisted : item.choices.size());
  for (size_t i = 0; i < shown.size(); ++i) {
    shown[i] = code_points_of(lower_case(item.shows_letters ? letter_of(i) : item.choices[i]));
  }
  const std::u32string said = code_points_of(lower_case(completion));
  const auto holds_completion = [&](const std::u32string& it) {
    return it.find(said) != std::u32string::npos;
  };
  if (std::ranges::count_if(shown, holds_completion) == 1) {
    return std::ranges::find_if(shown, holds_completion) - shown.begin();
  }
  return std::ranges::min_element(shown, {},
                                  [&](const std::u32string& it) { return edit_distance(said, it); }) -
         shown.begin();
}

// The last word, or else the N of "a total of N".
std::optional<int64_t> stated_count(std::string_view completion) {
  const std::string text = lower_case(completion.substr(0, completion.find_last_not_of('.') + 1));
  const std::vector<std::string_view> words = split_words(text);
  if (words.empty()) return std::nullopt;
  if (words.back() != "none" && words.back().find('.') == std::string_view::npos) {
    if (const std::optional<int64_t> last = parse_count(words.back())) return last;
  }
  constexpr std::string_view kCue = "a total of ";
  const size_t cue = text.find(kCue);
  if (cue == std::string::npos) return std::nullopt;
  const std::string_view rest = std::string_view(text).substr(cue + kCue.size());
  return parse_integer(rest.substr(0, rest.find_first_not_of("0123456789")));
}

double plain_similarity(std::string_view completion, std::string_view answer) {
  return thresholded_similarity(lower_case(completion), lower_case(answer));
}

// An answer of 0 is compared as text, and rounding decides at exactly 5%.
double strict_relaxed_match(std::string_view completion, std::string_view answer) {
  const std::optional<double> said = parse_amount(completion);
  const double meant = parse_amount(answer).value_or(0);
  if (said && meant != 0) return std::abs(*said - meant) / std::abs(meant) <= 0.05 ? 1 : 0;
  return lower_case(completion) == lower_case(answer) ? 1 : 0;
}

}  // namespace

std::optional<Judgement> judge_as_deitke(Metric metric, const Item& item, std::string_view completion) {
  const std::string text = cleaned(completion);
  const auto scored = [&](double score) {
    return Judgement{{{score}}, text == completion ? std::nullopt : std::optional(text)};
  };
  switch (metric) {
    case Metric::vqa_accuracy:
      return scored(std::min(static_cast<double>(agreeing_answers(text, item.answers)) / 3, 1.0));
    case Metric::anls:
      return scored(best_of(item, text, plain_similarity));
    case Metric::relaxed_accuracy:
      return scored(best_of(item, text, strict_relaxed_match));
    case Metric::normalized_match:
      return scored(agreeing_answers(text, item.answers) > 0 ? 1 : 0);
    case Metric::multiple_choice: {
      const Judgement nearest = judge_choice(item, nearest_choice(text, item));
      return choice_in(text, item.choices) ? nearest : as_guess(nearest);
    }
    case Metric::mmmu:
      return judge_mmmu(item, text, /*guesses=*/true);
    case Metric::count: {
      const std::optional<int64_t> count = stated_count(completion);
      return judge_prediction(item, count ? std::optional(std::to_string(*count)) : std::nullopt);
    }
    case Metric::none:
      return scored(0);
    default:
      return std::nullopt;
  }
}

}  // namespace shoal::eval
