#include "apps/records/delimited.h"

#include <algorithm>

#include "base/error.h"

namespace shoal {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxCells = 16384;  // as in Excel

size_t closing_quote(std::string_view text, size_t opening) {
  size_t quote = text.find('"', opening + 1);
  while (quote != kNone && text.substr(quote).starts_with("\"\"")) quote = text.find('"', quote + 2);
  return quote;
}

std::string unquoted(std::string_view inner) {
  std::string cell;
  for (size_t i = 0; i < inner.size(); ++i) {
    if (inner.substr(i).starts_with("\r\n") || inner[i] == '"') ++i;
    cell += inner[i];
  }
  return cell;
}

// Far faster than find_first_of on megabytes of base64.
size_t cell_end(std::string_view text, size_t start, char delimiter) {
  const auto ends_cell = [=](char c) { return c == delimiter || c == '\n' || c == '\r'; };
  return std::find_if(text.begin() + start, text.end(), ends_cell) - text.begin();
}

// Adds the cell that starts at `start`, and returns its end.
size_t read_cell(std::string_view text, size_t start, char delimiter, bool is_whole,
                 std::vector<std::string>& cells) {
  const size_t first = std::min(text.find_first_not_of(' ', start), text.size());
  if (text.substr(first).starts_with('"')) {
    const size_t quote = closing_quote(text, first);
    const size_t end = quote == kNone ? text.size() : cell_end(text, quote, delimiter);
    if (end == text.size() && !is_whole) return end;
    if (quote != kNone && text.find_first_not_of(' ', quote + 1) >= end) {
      cells.push_back(unquoted(text.substr(first + 1, quote - first - 1)));
      return end;
    }
    if (delimiter != '\t') {
      fail("cell {} has a quote that {}; inside quotes, write each quote twice", cells.size() + 1,
           quote == kNone ? "never closes" : "closes before the cell ends");
    }
  }
  const size_t end = cell_end(text, start, delimiter);
  cells.emplace_back(text.substr(start, end - start));
  return end;
}

}  // namespace

std::optional<Row> read_row(std::string_view text, char delimiter, bool is_whole) {
  Row row;
  for (size_t start = 0;;) {
    if (row.cells.size() == kMaxCells) fail("has more cells than the limit of {}", kMaxCells);
    const size_t end = read_cell(text, start, delimiter, is_whole, row.cells);
    // A carriage return may be half of a line break.
    if (end + 1 >= text.size() && !is_whole) return std::nullopt;
    start = std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size());
    if (end == text.size() || text[end] != delimiter) {
      row.length = start;
      return row;
    }
  }
}

}  // namespace shoal
