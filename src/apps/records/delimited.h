#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

struct Row {
  std::vector<std::string> cells;
  size_t length = 0;  // in the text, with its line break
};

// Reads the first row of CSV (RFC 4180) or its kin. Absent if it may go on after the text, which `is_whole`
// rules out. Tab-separated files often do without quoting, so there a cell that is not properly quoted is
// taken as written.
std::optional<Row> read_row(std::string_view text, char delimiter, bool is_whole);

}  // namespace shoal
