#pragma once

#include <string>
#include <vector>

namespace shoal::cli {

using Table = std::vector<std::vector<std::string>>;

// Aligns the cells of each column at their left edge.
std::string format_table(const Table& rows);

}  // namespace shoal::cli
