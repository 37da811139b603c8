#include "apps/eval/scoring/mathvista.h"

#include <algorithm>
#include <cmath>

#include "apps/eval/scoring/choice_reader.h"
#include "apps/eval/scoring/numbers.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

Judgement judge_nearest_choice(const Item& item, std::string_view completion) {
  const std::u32string said = code_points_of(completion);
  const auto distance = [&](const std::string& choice) {
    return edit_distance(said, code_points_of(trimmed(choice)));
  };
  const auto nearest = std::ranges::min_element(item.choices, {}, distance);
  const auto place = static_cast<size_t>(nearest - item.choices.begin());
  // A lone letter is a choice's letter, even where it is another's text.
  if (distance(*nearest) == 0 && said.size() > 1) return judge_choice(item, place);
  const std::optional<size_t> named = choice_in(completion, item.choices);
  return named ? judge_choice(item, named) : as_guess(judge_choice(item, place));
}

}  // namespace

Judgement judge_mathvista(const Item& item, std::string_view completion) {
  if (!item.choices.empty()) return judge_nearest_choice(item, completion);
  if (!item.decimals) return judge_prediction(item, std::string(completion));
  const std::optional<double> number = parse_number(final_number(completion).value_or(""));
  if (!number) return judge_prediction(item, std::nullopt);
  return judge_prediction(item, rounded(item.decimals == 0 ? std::trunc(*number) : *number, *item.decimals));
}

}  // namespace shoal::eval
