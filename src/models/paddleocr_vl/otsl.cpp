#include "models/paddleocr_vl/otsl.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "text/strings.h"

namespace shoal::paddleocr_vl {
namespace {

enum class Tag : uint8_t { filled, empty, left, up, both, row_end };
constexpr auto kSpellings =
    std::to_array<std::string_view>({"<fcel>", "<ecel>", "<lcel>", "<ucel>", "<xcel>", "<nl>"});

struct Place {
  Tag tag = Tag::empty;
  std::string text;
};
using Row = std::vector<Place>;

std::vector<Row> read_rows(std::string_view text) {
  std::vector<Row> rows(1);
  while (!text.empty()) {
    const auto* found =
        std::ranges::find_if(kSpellings, [&](std::string_view it) { return text.starts_with(it); });
    Row& row = rows.back();
    if (found == kSpellings.end()) {
      if (!row.empty() && row.back().tag == Tag::filled) row.back().text += text.front();
      text.remove_prefix(1);
      continue;
    }
    text.remove_prefix(found->size());
    if (const auto tag = static_cast<Tag>(found - kSpellings.begin()); tag != Tag::row_end) {
      row.push_back({tag});
    } else if (!row.empty()) {
      rows.emplace_back();
    }
  }
  if (rows.back().empty()) rows.pop_back();
  return rows;
}

// Rows of one width: of those that lose no text, the least that changes the fewest places.
std::vector<Row> read_grid(std::string_view text) {
  std::vector<Row> rows = read_rows(text);
  if (rows.empty()) return rows;
  std::vector<size_t> lengths;
  size_t width = 0;
  for (const Row& row : rows) {
    lengths.push_back(row.size());
    const auto last_filled = std::ranges::find(row.rbegin(), row.rend(), Tag::filled, &Place::tag);
    width = std::max<size_t>(width, row.rend() - last_filled);
  }
  std::ranges::sort(lengths);
  for (Row& row : rows) row.resize(std::max(width, lengths[(lengths.size() - 1) / 2]));
  return rows;
}

std::string html_cell(const std::vector<Row>& grid, size_t row, size_t column) {
  const auto continues = [](const Place& place, Tag along) {
    return place.tag == along || place.tag == Tag::both;
  };
  size_t rows = 1;
  while (row + rows < grid.size() && continues(grid[row + rows][column], Tag::up)) ++rows;
  size_t columns = 1;
  while (column + columns < grid[row].size() && continues(grid[row][column + columns], Tag::left)) ++columns;
  return fmt::format("<td{}{}>{}</td>", rows > 1 ? fmt::format(R"( rowspan="{}")", rows) : "",
                     columns > 1 ? fmt::format(R"( colspan="{}")", columns) : "",
                     escape_markup(trimmed(grid[row][column].text)));
}

std::string markdown_cell(std::string_view text) {
  std::string cell;
  for (const char c : trimmed(text)) {
    if (std::string_view("\\`*_[]<>&~|").find(c) != std::string_view::npos) cell += '\\';
    if (c != '\r') cell += c == '\n' ? "<br>" : std::string(1, c);
  }
  return cell;
}

}  // namespace

std::optional<std::string> otsl_to_html(std::string_view text) {
  const std::vector<Row> grid = read_grid(text);
  if (grid.empty()) return std::nullopt;
  std::string html = "<table>";
  for (size_t row = 0; row < grid.size(); ++row) {
    html += "<tr>";
    for (size_t column = 0; column < grid[row].size(); ++column) {
      if (grid[row][column].tag <= Tag::empty) html += html_cell(grid, row, column);
    }
    html += "</tr>";
  }
  return html + "</table>";
}

std::optional<std::string> otsl_to_markdown(std::string_view text) {
  const std::vector<Row> grid = read_grid(text);
  if (grid.empty()) return std::nullopt;
  std::string markdown;
  for (const Row& row : grid) {
    markdown += markdown.empty() ? "|" : "\n|";
    for (const Place& place : row) markdown += " " + markdown_cell(place.text) + " |";
    if (&row != &grid.front()) continue;
    markdown += "\n|";
    for (size_t column = 0; column < row.size(); ++column) markdown += " --- |";
  }
  return markdown;
}

}  // namespace shoal::paddleocr_vl
