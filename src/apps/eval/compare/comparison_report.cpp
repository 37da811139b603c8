#include "apps/eval/compare/comparison_report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "apps/eval/pages/item_parts.h"
#include "apps/eval/results/figures.h"
#include "base/units.h"

namespace shoal::eval {
namespace {

using Table = PrintedComparison::Table;

std::vector<std::string> cells_of(const std::string& task, const Contrast& it) {
  const auto [difference, low, high] = it.difference.estimate;
  return {task.empty() ? it.figure : fmt::format("{} ({})", task, it.figure),
          std::to_string(it.count),
          fmt::format("{:.4f}", it.score_a),
          fmt::format("{:.4f}", it.score_b),
          fmt::format("{:+.4f}", difference),
          fmt::format("{:+.4f} to {:+.4f}", low, high),
          fmt::format("{:.3g}", it.difference.p_value),
          std::to_string(it.lost),
          std::to_string(it.gained),
          it.difference.test};
}

void add_remarks(const TaskComparison& task, std::vector<std::string>& remarks) {
  const std::string where = task.name.empty() ? "" : task.name + ": ";
  if (task.a.count() != task.b.count()) {
    remarks.push_back(fmt::format("{}A ran {} and B {}; only those of both are compared.", where,
                                  counted(task.a.count(), "item"), task.b.count()));
  }
  if (task.failed_a + task.failed_b > 0) {
    remarks.push_back(fmt::format(
        "{}{} failed in A and {} in B; those {}.", where, counted(task.failed_a, "item"), task.failed_b,
        leaves_out_failures(task.a.metric()) ? "are left out of both" : "count as wrong"));
  }
  if (task.name.empty()) {
    remarks.push_back(fmt::format("The outputs differ in {}.", counted(task.other_outputs, "item")));
  }
}

// A setting that differs alike in all tasks stands once.
Table settings_of(const std::vector<TaskComparison>& tasks) {
  std::map<std::tuple<std::string, std::string, std::string>, std::vector<std::string>> where;
  for (const TaskComparison& task : tasks) {
    for (const auto& [name, a, b] : task.settings) where[{name, a, b}].push_back(task.name);
  }
  Table table;
  if (!where.empty()) table.push_back({"Setting", "A", "B"});
  const auto spelled = [](const std::string& json) { return json == "null" ? "not set" : json; };
  for (const auto& [setting, names] : where) {
    const auto& [name, a, b] = setting;
    table.push_back(
        {names.size() == tasks.size() ? name : fmt::format("{} ({})", name, fmt::join(names, ", ")),
         spelled(a), spelled(b)});
  }
  return table;
}

std::string html_of(const Table& table, std::string_view style) {
  std::string html = "<table>\n";
  for (const std::vector<std::string>& row : table) {
    html += "<tr>";
    for (const std::string& cell : row) {
      html += fmt::format(R"(<{0} class="{1}">{2}</{0}>)", &row == table.data() ? "th" : "td", style,
                          shown(cell));
    }
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

Article article_of(const TaskComparison& task, const FinishedItem& a, const FinishedItem& b, bool is_gain) {
  Article article = {a.plain_id()};
  article.tag("Show", is_gain ? "gained" : "lost");
  if (!task.name.empty()) {
    article.add("Task", task.name);
    article.tag("Task", task.name);
  }
  const auto score_of = [&](const FinishedItem& item) {
    return figure_of(task.a.metric(), score_in(task.contrast.figure, item));
  };
  article.add("Score", fmt::format("{:.4g} in A, {:.4g} in B", score_of(a), score_of(b)),
              is_gain ? "right" : "wrong");
  if (a.prompt == b.prompt) {
    if (!a.prompt.empty()) article.add("Prompt", a.prompt, "prompt");
  } else {
    if (!a.prompt.empty()) article.add("Prompt of A", a.prompt, "prompt");
    if (!b.prompt.empty()) article.add("Prompt of B", b.prompt, "prompt");
  }
  add_outputs(a, "Output of A", article);
  add_outputs(b, "Output of B", article);
  if (!a.log_likelihoods.empty() && !b.log_likelihoods.empty()) {
    article.add("Log-likelihoods", fmt::format("{:.3f} in A\n{:.3f} in B", fmt::join(a.log_likelihoods, ", "),
                                               fmt::join(b.log_likelihoods, ", ")));
  }
  if (!b.answers.empty()) article.add("Answer", fmt::to_string(fmt::join(b.answers, " | ")));
  return article;
}

void add_changed_items(std::span<const Comparison> comparisons, Page& page) {
  page.add("<h2>Items whose score changed</h2>\n");
  ItemList list(page);
  int64_t listed = 0;
  const auto add_items = [&](const Comparison& comparison, const TaskComparison& task, bool is_gain) {
    for (const int32_t index : is_gain ? task.gained_items : task.lost_items) {
      const FinishedItem a = task.a.item(index);
      const FinishedItem b = task.b.item(index);
      Article article = article_of(task, a, b, is_gain);
      article.figures =
          draw_images(page, (b.image_files.empty() ? a : b).image_files, listed++ < kItemsWithThumbnails);
      if (comparisons.size() > 1) {
        article.add("B", comparison.b.string());
        article.tag("B", comparison.b);
      }
      list.add(article);
    }
  };
  for (const Comparison& comparison : comparisons) {
    for (const TaskComparison& task : comparison.tasks) {
      add_items(comparison, task, /*is_gain=*/false);
      add_items(comparison, task, /*is_gain=*/true);
    }
  }
  list.finish();
}

}  // namespace

PrintedComparison::PrintedComparison(const Comparison& comparison)
    : heading(fmt::format("B, {}, against A, {}", comparison.b.string(), comparison.a.string())),
      scores{{"Metric", "Items", "A", "B", "B - A", "95% interval", "p", "Lost", "Gained", "Test"}},
      settings(settings_of(comparison.tasks)) {
  for (const TaskComparison& task : comparison.tasks) {
    scores.push_back(cells_of(task.name, task.contrast));
    add_remarks(task, remarks);
  }
  if (comparison.average) scores.push_back(cells_of("", *comparison.average));
  if (settings.empty()) remarks.emplace_back("No setting differs.");
}

void write_comparison_page(const Path& path, std::span<const Comparison> comparisons) {
  std::vector<std::string> others(comparisons.size());
  std::ranges::transform(comparisons, others.begin(), [](const Comparison& it) { return it.b.string(); });
  Page::write(
      path, fmt::format("{} against {}", fmt::join(others, ", "), comparisons.front().a.string()),
      [&](Page& page) {
        for (const Comparison& comparison : comparisons) {
          const PrintedComparison printed(comparison);
          page.add(fmt::format("<h2>{}</h2>\n{}", shown(printed.heading), html_of(printed.scores, "number")));
          for (const std::string& remark : printed.remarks) {
            page.add(fmt::format("<p>{}</p>\n", shown(remark)));
          }
          page.add(html_of(printed.settings, ""));
        }
        add_changed_items(comparisons, page);
      });
}

}  // namespace shoal::eval
