#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Numbers as people and models write them in text: -3, $1,200.50, .5, 2e-3, 3/4 and \frac{3}{4}. Each comes
// back in one spelling, so equal numbers are equal texts.

namespace shoal::eval {

std::vector<std::string> numbers_in(std::string_view text);

// The first after the last \boxed or ####, or else the last.
std::optional<std::string> final_number(std::string_view text);

// The spelling of a number that was rounded to so many decimals.
std::string rounded(double number, int64_t decimals);

}  // namespace shoal::eval
