#include "apps/eval/scoring/text_scores.h"

#include <fmt/ranges.h>

#include <cmath>

#include "text/strings.h"

namespace shoal::eval {

std::optional<double> parse_amount(std::string_view text) {
  if (!text.ends_with('%')) return parse_number(text);
  const std::optional<double> percent = parse_number(trimmed(text.substr(0, text.size() - 1)));
  return percent ? std::optional(*percent / 100) : std::nullopt;
}

double normalized_similarity(std::string_view completion, std::string_view answer) {
  const auto plain = [](std::string_view text) {
    return lower_case(fmt::format("{}", fmt::join(split_words(text), " ")));
  };
  return thresholded_similarity(plain(completion), plain(answer));
}

double thresholded_similarity(std::string_view completion, std::string_view answer) {
  const std::u32string said = code_points_of(completion);
  const std::u32string meant = code_points_of(answer);
  const double distance = static_cast<double>(edit_distance(said, meant)) /
                          static_cast<double>(std::max({said.size(), meant.size(), size_t{1}}));
  return distance < 0.5 ? 1 - distance : 0;
}

double relaxed_match(std::string_view completion, std::string_view answer) {
  // 1.05 is within 5% of 1, though not in binary.
  constexpr double kTolerance = 0.05 + 1e-12;
  const std::optional<double> said = parse_amount(completion);
  const std::optional<double> meant = parse_amount(answer);
  if (said && meant) return std::abs(*said - *meant) <= kTolerance * std::abs(*meant) ? 1 : 0;
  return lower_case(completion) == lower_case(answer) ? 1 : 0;
}

}  // namespace shoal::eval
