#include "apps/cli/table.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace shoal::cli {

std::string format_table(const Table& rows) {
  constexpr size_t kGap = 2;
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      text += row[i];
      if (i + 1 < row.size()) text.append(widths[i] - row[i].size() + kGap, ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string three_digits(double value) {
  return value < 100 ? fmt::format("{:.3g}", value) : fmt::format("{:.0f}", value);
}

std::string first_to_last(Range range) {
  if (range.empty()) return "none";
  return range.size() == 1 ? std::to_string(range.begin) : fmt::format("{}-{}", range.begin, range.end - 1);
}

std::string as_runs(const std::vector<int64_t>& numbers, std::string_view separator) {
  std::vector<Range> runs;
  for (const int64_t number : numbers) {
    if (runs.empty() || runs.back().end != number) runs.push_back({number, number});
    ++runs.back().end;
  }
  std::vector<std::string> parts(runs.size());
  std::ranges::transform(runs, parts.begin(), first_to_last);
  return fmt::to_string(fmt::join(parts, separator));
}

}  // namespace shoal::cli
