#include "apps/eval/compare/comparison.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "apps/eval/results/figures.h"
#include "base/error.h"

namespace shoal::eval {
namespace {

std::vector<TaskComparison::Setting> differing_settings(const StoredRun& a, const StoredRun& b) {
  Json of_a = a.settings();
  Json of_b = b.settings();
  // The fingerprint samples the weights, and these cover every byte.
  for (const auto& [form, digest] : a.journal().weights()) {
    if (!b.journal().weights().contains(form)) continue;
    of_a["digest of the weights"] = digest;
    of_b["digest of the weights"] = b.journal().weights().at(form);
  }
  Json all = of_a;
  all.update(of_b);
  std::vector<TaskComparison::Setting> settings;
  for (const auto& entry : all.items()) {
    const std::string& name = entry.key();
    if (of_a[name] != of_b[name]) settings.push_back({name, to_text(of_a[name]), to_text(of_b[name])});
  }
  return settings;
}

// The journal's versions digest images in different ways, and a setting may show the model other images.
bool must_have_same_images(const TaskComparison& task) {
  const auto changes_images = [](const TaskComparison::Setting& it) {
    return it.name.find("image") != std::string::npos || it.name.find("few") != std::string::npos;
  };
  return task.a.journal().version() == task.b.journal().version() &&
         std::ranges::none_of(task.settings, changes_images);
}

// Pairs of scores. The copies of a question with its choices rotated make one pair.
struct Observations {
  void add(const Score& of_a, const Score& of_b, std::optional<int64_t> original) {
    const size_t place = original ? places.try_emplace(*original, a.size()).first->second : a.size();
    if (place == a.size()) {
      a.push_back(of_a);
      b.push_back(of_b);
    } else {
      a[place] += of_a;
      b[place] += of_b;
    }
  }

  std::vector<Score> a;
  std::vector<Score> b;
  std::map<int64_t, size_t> places;  // by the original
};

OrderedJson json_of(const Contrast& contrast) {
  const Estimate& estimate = contrast.difference.estimate;
  return {{"metric", contrast.figure},
          {"count", contrast.count},
          {"scores", {contrast.score_a, contrast.score_b}},
          {"difference", estimate.value},
          {"interval", {estimate.low, estimate.high}},
          {"p_value", contrast.difference.p_value},
          {"test", contrast.difference.test},
          {"lost", contrast.lost},
          {"gained", contrast.gained}};
}

OrderedJson json_of(const TaskComparison& task) {
  OrderedJson object = json_of(task.contrast);
  object["other_outputs"] = task.other_outputs;
  object["failed"] = {task.failed_a, task.failed_b};
  object["settings"] = OrderedJson::object();
  for (const auto& [name, a, b] : task.settings) {
    object["settings"][name] = OrderedJson::array({OrderedJson::parse(a), OrderedJson::parse(b)});
  }
  return object;
}

std::optional<Contrast> average_of(const std::vector<TaskComparison>& tasks) {
  Contrast mean = {.figure = "average"};
  std::vector<Difference> differences;
  for (const TaskComparison& task : tasks) {
    if (!is_share(task.a.metric())) continue;
    differences.push_back(task.contrast.difference);
    mean.count += task.contrast.count;
    mean.score_a += task.contrast.score_a;
    mean.score_b += task.contrast.score_b;
    mean.lost += task.contrast.lost;
    mean.gained += task.contrast.gained;
  }
  if (differences.empty()) return std::nullopt;
  mean.score_a /= static_cast<double>(differences.size());
  mean.score_b /= static_cast<double>(differences.size());
  mean.difference = mean_difference(differences);
  return mean;
}

}  // namespace

TaskComparison::TaskComparison(std::string task_name, StoredRun first, StoredRun second,
                               const std::optional<std::string>& figure)
    : name(std::move(task_name)),
      a(std::move(first)),
      b(std::move(second)),
      contrast{figure.value_or(name_of(a.metric())), std::min(a.count(), b.count())},
      settings(differing_settings(a, b)) {
  require_same_task();
  compare_items();
}

void TaskComparison::require_same_task() const {
  const std::string both = fmt::format("{} and {}", a.folder().string(), b.folder().string());
  if (a.data_digest() != b.data_digest()) {
    fail("{} ran on different data, so their items cannot be paired", both);
  }
  for (const StoredRun* run : {&a, &b}) {
    if (run->metric() == Metric::none) {
      fail("{}: was not scored, so there is nothing to compare", run->folder().string());
    }
  }
  if (a.metric() != b.metric()) {
    fail("{} were scored by different metrics, {} and {}", both, name_of(a.metric()), name_of(b.metric()));
  }
  for (const StoredRun* run : {&a, &b}) {
    if (std::ranges::count(run->figures(), contrast.figure) > 0) continue;
    fail("{}: reports no {}; --metric may be {}", run->folder().string(), contrast.figure,
         fmt::join(run->figures(), ", "));
  }
}

void TaskComparison::compare_items() {
  const Metric metric = a.metric();
  const bool checks_images = must_have_same_images(*this);
  Observations of_both;
  for (int32_t index = 0; index < contrast.count; ++index) {
    std::string images_a;
    std::string images_b;
    const FinishedItem of_a = a.item(index, &images_a);
    const FinishedItem of_b = b.item(index, &images_b);
    failed_a += of_a.outputs.empty() ? 1 : 0;
    failed_b += of_b.outputs.empty() ? 1 : 0;
    const bool has_failure = of_a.outputs.empty() || of_b.outputs.empty();
    if (checks_images && !has_failure && images_a != images_b) {
      fail("{} and {} ran on different data: the item {} had other images", a.folder().string(),
           b.folder().string(), of_a.id);
    }
    if (has_failure && leaves_out_failures(metric)) continue;
    const Score score_a = score_in(contrast.figure, of_a);
    const Score score_b = score_in(contrast.figure, of_b);
    const double gain =
        (figure_of(metric, score_b) - figure_of(metric, score_a)) * (is_lower_better(metric) ? -1 : 1);
    if (gain < 0) lost_items.push_back(index);
    if (gain > 0) gained_items.push_back(index);
    other_outputs += of_a.text != of_b.text ? 1 : 0;
    of_both.add(score_a, score_b, of_a.original ? of_a.original : of_b.original);
  }
  if (contrast.figure == kCircularAccuracy) {
    std::ranges::transform(of_both.a, of_both.a.begin(), all_copies_right);
    std::ranges::transform(of_both.b, of_both.b.begin(), all_copies_right);
  }
  contrast.score_a = figure_of(metric, sum_of(of_both.a));
  contrast.score_b = figure_of(metric, sum_of(of_both.b));
  contrast.difference = paired_difference(metric, of_both.a, of_both.b);
  contrast.lost = std::ssize(lost_items);
  contrast.gained = std::ssize(gained_items);
}

Comparison::Comparison(Path first, Path second, const std::optional<std::string>& figure)
    : a(std::move(first)), b(std::move(second)) {
  const JsonObject summary_a = load_summary(a);
  const JsonObject summary_b = load_summary(b);
  if (summary_a.has("suite") != summary_b.has("suite")) {
    fail("{}: holds a suite, and the other run does not; name the folder of one of its tasks",
         (summary_a.has("suite") ? a : b).string());
  }
  if (summary_a.has("suite")) {
    compare_suites(summary_a.object("tasks"), summary_b.object("tasks"), figure);
  } else {
    tasks.emplace_back("", StoredRun(a, summary_a), StoredRun(b, summary_b), figure);
  }
}

void Comparison::compare_suites(const JsonObject& tasks_a, const JsonObject& tasks_b,
                                const std::optional<std::string>& figure) {
  for (const std::string& name : tasks_a.keys()) {
    const std::optional<std::string> own = tasks_a.object(name).optional<std::string>("metric");
    if (!own || !tasks_b.object(name).has("metric")) continue;
    const auto open = [&](Path folder) {
      const JsonObject summary = load_summary(folder);
      return StoredRun(folder, summary);
    };
    StoredRun run_a = open(a / name);
    const bool has_figure = figure && std::ranges::count(run_a.figures(), *figure) > 0;
    tasks.emplace_back(name, std::move(run_a), open(b / name), has_figure ? figure : own);
  }
  if (tasks.empty()) fail("{} and {} have no scored task in common", a.string(), b.string());
  if (figure &&
      std::ranges::none_of(tasks, [&](const TaskComparison& it) { return it.contrast.figure == figure; })) {
    fail("{}: has no task that reports {}", a.string(), *figure);
  }
  average = average_of(tasks);
}

OrderedJson Comparison::to_json() const {
  OrderedJson object = {{"a", a.string()}, {"b", b.string()}};
  if (average) object.update(json_of(*average));
  for (const TaskComparison& task : tasks) {
    (task.name.empty() ? object : object["tasks"][task.name]).update(json_of(task));
  }
  return object;
}

}  // namespace shoal::eval
