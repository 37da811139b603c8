#include "apps/eval/suite/suite_table.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/units.h"
#include "base/version.h"

namespace shoal::eval {
namespace {

constexpr int64_t kSuiteFormatVersion = 1;

void add_score(const SuiteTable::Row& row, OrderedJson& object) {
  object["score"] = row.score ? OrderedJson(row.score->value) : OrderedJson();
  object["interval"] = row.score ? OrderedJson{row.score->low, row.score->high} : OrderedJson();
  object["published"] = row.entry.published;
  object["comparable"] = row.is_comparable();
  object["caveats"] = row.entry.caveats;
}

}  // namespace

void SuiteTable::add(SuiteEntry entry, const Summary& summary) {
  const int64_t count = summary.all.count;
  if (entry.published_items.value_or(count) != count) {
    entry.caveats.push_back(fmt::format("it ran on {}, not on the split's {}", counted(count, "item"),
                                        entry.published_items.value_or(0)));
  } else if (!entry.published_items && summary.run.task.limit == count) {
    entry.caveats.push_back(fmt::format("it ran on only the first {}", counted(count, "item")));
  }
  if (summary.failed > 0) entry.caveats.push_back(counted(summary.failed, "item") + " failed");
  Row& row = rows.emplace_back(Row{std::move(entry), count, summary.failed, summary.metric});
  hardware.insert(summary.hardware.begin(), summary.hardware.end());
  if (summary.figures.empty()) return;
  row.figure = row.entry.figure.value_or(summary.figures.front());
  row.score =
      summary.all.estimates.at(std::ranges::find(summary.figures, row.figure) - summary.figures.begin());
}

std::optional<SuiteTable::Row> SuiteTable::average() const {
  std::vector<Estimate> scores;
  std::map<std::string, std::vector<double>> published;
  int64_t missing = 0;
  int64_t incomparable = 0;
  for (const Row& row : rows) {
    if (!row.score || !is_share(row.metric)) {
      missing += !row.score && !row.entry.published.empty() ? 1 : 0;
      continue;
    }
    scores.push_back(*row.score);
    incomparable += row.is_comparable() ? 0 : 1;
    for (const auto& [who, score] : row.entry.published) published[who].push_back(score);
  }
  if (scores.empty()) return std::nullopt;
  Row mean = {.entry = {.title = "Average"},
              .count = std::ssize(scores),
              .metric = Metric::exact_match,
              .score = mean_of(scores)};
  for (const auto& [who, theirs] : published) {
    if (theirs.size() != scores.size()) continue;
    for (const double score : theirs) mean.entry.published[who] += score / static_cast<double>(theirs.size());
  }
  if (missing > 0) {
    mean.entry.caveats.push_back(
        fmt::format("it and the published averages leave out {} without a score", counted(missing, "task")));
  }
  if (incomparable > 0 && !published.empty()) {
    mean.entry.caveats.push_back(
        fmt::format("it includes {} that cannot be compared", counted(incomparable, "score")));
  }
  return mean;
}

std::string SuiteTable::to_json() const {
  OrderedJson summary = {
      {"format_version", kSuiteFormatVersion}, {"suite", title}, {"model", model}, {"average", nullptr}};
  if (const std::optional<Row> mean = average()) {
    summary["average"] = {{"tasks", mean->count}};
    add_score(*mean, summary["average"]);
  }
  for (const Row& row : rows) {
    OrderedJson& task = summary["tasks"][row.entry.name] = {
        {"title", row.entry.title}, {"count", row.count}, {"failed", row.failed}};
    if (row.score) task["metric"] = row.figure;
    add_score(row, task);
    if (!row.entry.note.empty()) task["note"] = row.entry.note;
    if (row.count > 0 && !row.score) task["submission"] = row.entry.name + "/submission.json";
  }
  summary["hardware"] = hardware;
  summary["shoal_version"] = version();
  return to_text(summary, 2) + "\n";
}

}  // namespace shoal::eval
