#include "apps/eval/suite/suite_report.h"

#include <fmt/ranges.h>

#include <set>

#include "apps/eval/pages/page.h"
#include "base/units.h"
#include "base/version.h"

namespace shoal::eval {
namespace {

using Row = SuiteTable::Row;

std::vector<std::string> cells_of(const Row& row, const std::set<std::string>& publishers) {
  const auto printed = [&](double value) {
    return is_lower_better(row.metric) ? fmt::format("{:.4g}", value) : fmt::format("{:.1f}", 100 * value);
  };
  std::vector<std::string> cells = {row.entry.title, row.figure, std::to_string(row.count)};
  if (row.entry.name.empty()) cells = {row.entry.title, "of " + counted(row.count, "task"), ""};
  if (row.score) {
    const bool is_marked = !row.entry.published.empty() && !row.is_comparable();
    cells.push_back(printed(row.score->value) + (is_marked ? "*" : ""));
    cells.push_back(fmt::format("{} to {}", printed(row.score->low), printed(row.score->high)));
  } else {
    cells.insert(cells.end(), {row.count == 0 ? "not run" : "not scored", ""});
  }
  for (const std::string& who : publishers) {
    cells.push_back(row.entry.published.contains(who) ? printed(row.entry.published.at(who)) : "");
  }
  return cells;
}

std::string remark_on(const Row& row) {
  std::vector<std::string> sentences;
  if (row.score && !row.entry.caveats.empty()) {
    sentences.push_back(fmt::format("{}: {}.", row.entry.published.empty() ? "Take care" : "Not comparable",
                                    fmt::join(row.entry.caveats, "; ")));
  }
  if (row.count > 0 && !row.score) {
    sentences.push_back(
        fmt::format("Its answers for the benchmark's server are in {}/submission.json.", row.entry.name));
    if (row.failed > 0) sentences.push_back(counted(row.failed, "item") + " failed.");
  }
  if (row.count > 0 && !row.entry.note.empty()) sentences.push_back(row.entry.note);
  return fmt::to_string(fmt::join(sentences, " "));
}

// Removes the caveats that all of several tasks with published scores have, and returns them.
std::vector<std::string> take_common_caveats(std::vector<Row>& rows) {
  const auto counts = [](const Row& row) { return row.score && !row.entry.published.empty(); };
  if (std::ranges::count_if(rows, counts) < 2) return {};
  std::vector<std::string> common = std::ranges::find_if(rows, counts)->entry.caveats;
  for (const Row& row : rows) {
    if (counts(row)) {
      std::erase_if(common,
                    [&](const std::string& it) { return std::ranges::count(row.entry.caveats, it) == 0; });
    }
  }
  for (Row& row : rows) {
    if (counts(row)) {
      std::erase_if(row.entry.caveats,
                    [&](const std::string& it) { return std::ranges::count(common, it) > 0; });
    }
  }
  return common;
}

// A task's name is safe in a link.
std::string html_of(const SuiteTable& table) {
  const PrintedTable printed(table);
  std::string html = "<table>\n";
  for (size_t line = 0; line < printed.cells.size(); ++line) {
    const Row* row = line > 0 && line <= table.rows.size() ? &table.rows[line - 1] : nullptr;
    std::vector<std::string> cells(printed.cells[line].size());
    std::ranges::transform(printed.cells[line], cells.begin(), shown);
    if (row != nullptr && row->count > 0) {
      cells[0] = fmt::format(R"(<a href="{}/report.html">{}</a>)", row->entry.name, cells[0]);
      if (!row->score) {
        cells[1] = fmt::format(R"(<a href="{}/submission.json">submission.json</a>)", row->entry.name);
      }
    }
    html += "<tr>";
    for (const std::string& cell : cells) {
      html += fmt::format(R"(<{0} class="number">{1}</{0}>)", row != nullptr ? "td" : "th", cell);
    }
    html += "</tr>\n";
  }
  html += "</table>\n<ul>\n";
  for (const std::string& remark : printed.remarks) html += fmt::format("<li>{}</li>\n", shown(remark));
  return html +
         "</ul>\n<p class=\"note\">Scores from 0 to 1 are in percent. The average is their plain mean. A "
         "star marks "
         "a score that cannot be compared with the published ones. Each task links to its own report.</p>\n";
}

}  // namespace

PrintedTable::PrintedTable(const SuiteTable& table) {
  std::vector<Row> rows = table.rows;
  std::set<std::string> publishers;
  for (const Row& row : rows) {
    for (const auto& entry : row.entry.published) publishers.insert(entry.first);
  }
  cells = {{"Task", "Metric", "Items", "Score", "95% interval"}};
  cells[0].insert(cells[0].end(), publishers.begin(), publishers.end());
  for (const Row& row : rows) cells.push_back(cells_of(row, publishers));
  if (const std::vector<std::string> common = take_common_caveats(rows); !common.empty()) {
    remarks.push_back(fmt::format("All tasks: Not comparable: {}.", fmt::join(common, "; ")));
  }
  if (const std::optional<Row> average = table.average()) {
    cells.push_back(cells_of(rows.emplace_back(*average), publishers));
  }
  for (const Row& row : rows) {
    if (const std::string remark = remark_on(row); !remark.empty()) {
      remarks.push_back(row.entry.title + ": " + remark);
    }
  }
}

void write_suite_results(const Path& folder, const SuiteTable& table) {
  remove_partial_files(folder);
  Page::write(folder / "report.html", fmt::format("{}: {} on {}", folder.string(), table.model, table.title),
              [&](Page& page) {
                page.add(html_of(table));
                page.add("<table>" + named_row("Hardware", fmt::to_string(fmt::join(table.hardware, "\n"))) +
                         named_row("Shoal", version()) + "</table>\n");
              });
  replace_file(folder / "summary.json", table.to_json());
}

}  // namespace shoal::eval
