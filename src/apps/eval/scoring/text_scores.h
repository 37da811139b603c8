#pragma once

#include <optional>
#include <string_view>

// Scores of a completion against one answer, each from 0 to 1.

namespace shoal::eval {

// Biten et al. 2019: one less the edit distance over the longer length, or 0 from a distance of one half on.
// Blind to case and to the amount of white space.
double normalized_similarity(std::string_view completion, std::string_view answer);
// The same for the texts as they are.
double thresholded_similarity(std::string_view completion, std::string_view answer);

// A number, or a percentage as a fraction.
std::optional<double> parse_amount(std::string_view text);

// Masry et al. 2022: numbers within 5% of the answer, and other text equal but for case. "12%" is 0.12.
double relaxed_match(std::string_view completion, std::string_view answer);

}  // namespace shoal::eval
