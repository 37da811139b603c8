#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/range.h"

namespace shoal::cli {

using Table = std::vector<std::vector<std::string>>;

// Aligns the cells of each column at their left edge.
std::string format_table(const Table& rows);

// "0.0123", "12.3" or "1234".
std::string three_digits(double value);

// "3-7", "3" or "none".
std::string first_to_last(Range range);
// Ascending numbers as "1-5, 10".
std::string as_runs(const std::vector<int64_t>& numbers, std::string_view separator);

}  // namespace shoal::cli
