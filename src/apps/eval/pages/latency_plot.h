#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shoal::eval {

// An SVG of how many items had their first token, and their last, within a time. Both are sorted, and not
// empty. The page styles the classes grid, first and whole.
std::string draw_latencies(const std::vector<double>& first_token_seconds, const std::vector<double>& seconds,
                           std::string_view caption);

}  // namespace shoal::eval
