#include "apps/eval/results/summary.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <numeric>

#include "apps/eval/results/figures.h"
#include "base/digest.h"
#include "base/statistics.h"
#include "base/version.h"

namespace shoal::eval {
namespace {

void add_estimates(const std::vector<std::string>& figures, const Summary::Group& group,
                   OrderedJson& object) {
  object["metrics"] = OrderedJson::object();
  object["intervals"] = OrderedJson::object();
  for (size_t i = 0; i < figures.size(); ++i) {
    object["metrics"][figures[i]] = group.estimates[i].value;
    object["intervals"][figures[i]] = {group.estimates[i].low, group.estimates[i].high};
  }
}

OrderedJson settings_of(const RunDescription& run) {
  OrderedJson settings = {{"model", run.model}, {"data", run.task.data}};
  if (run.task.limit) settings["limit"] = *run.task.limit;
  if (run.task.num_fewshot > 0) settings["fewshot_data"] = run.task.fewshot_data.value_or("");
  for (const auto& [flag, text] : run.origin.settings) {
    std::string key = flag;
    std::ranges::replace(key, '-', '_');
    const auto option = std::ranges::find(task_options(), key, &Option<Task>::name);
    const bool is_text = flag.ends_with("-template") || flag.ends_with("-column") ||
                         (option != task_options().end() && option->type.kind == OptionType::Kind::text);
    const OrderedJson value = OrderedJson::parse(text, nullptr, /*allow_exceptions=*/false);
    settings[key] = is_text || value.is_discarded() ? OrderedJson(text) : value;
  }
  return settings;
}

// The copies of a question are one observation, and count in its circular accuracy only if all are right.
class Questions {
 public:
  explicit Questions(const Dataset& dataset) : originals_(dataset.originals()) {
    for (const int32_t original : originals_) ++copies_[original];
  }

  Estimate estimate_of(const std::vector<int32_t>& items, const std::vector<Score>& scores,
                       bool is_circular) const {
    std::map<int32_t, Score> sums;
    for (const int32_t item : items) {
      sums.try_emplace(originals_[item], Score{.weight = 0}).first->second += scores[item];
    }
    std::vector<Score> questions;
    for (const auto& [original, sum] : sums) {
      if (!is_circular) {
        questions.push_back(sum);
      } else if (sum.weight == copies_.at(original)) {  // --limit or a group may leave out some copies
        questions.push_back(all_copies_right(sum));
      }
    }
    return estimate(Metric::multiple_choice, questions);
  }

 private:
  const std::vector<int32_t>& originals_;
  std::map<int32_t, double> copies_;
};

}  // namespace

Summary::Summary(RunDescription description, const Dataset& dataset, const Journal& journal)
    : run(std::move(description)), metric(dataset.metric()), figures(figure_names(run.task, dataset)) {
  std::vector<std::vector<Score>> scores(
      figures.size() - std::ranges::count(figures, kCircularAccuracy));  // by figure and item
  for (std::vector<Score>& of_figure : scores) of_figure.reserve(dataset.size());
  for (int64_t index = 0; index < dataset.size(); ++index) {
    const FinishedItem item = FinishedItem::from_json(journal.read(index).data);
    for (size_t i = 0; i < scores.size(); ++i) scores[i].push_back(score_in(figures[i], item));
    count(item);
  }
  std::ranges::sort(first_token_seconds);
  std::ranges::sort(seconds);
  const Questions questions(dataset);
  const bool is_circular = scores.size() < figures.size();
  const auto group_of = [&](const std::vector<int32_t>& members) {
    Group group = {std::ssize(members)};
    for (const std::vector<Score>& column : scores) {
      if (is_circular) {
        group.estimates.push_back(questions.estimate_of(members, column, /*is_circular=*/false));
      } else if (members.size() == column.size()) {
        group.estimates.push_back(estimate(metric, column));
      } else {
        std::vector<Score> theirs(members.size());
        std::ranges::transform(members, theirs.begin(), [&](int32_t index) { return column[index]; });
        group.estimates.push_back(estimate(metric, theirs));
      }
    }
    if (is_circular) {
      group.estimates.push_back(questions.estimate_of(members, scores.front(), /*is_circular=*/true));
    }
    return group;
  };
  std::vector<int32_t> everyone(dataset.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  all = group_of(everyone);
  for (const auto& [column, by_value] : dataset.groups()) {
    for (const auto& [value, members] : by_value) groups[column][value] = group_of(members);
  }
}

void Summary::count(const FinishedItem& item) {
  item_scores.push_back(static_cast<float>(figure_of(metric, item.score)));
  layouts.insert(item.layout);
  if (!item.hardware.empty()) hardware.insert(item.hardware);
  fallbacks.insert(item.fallbacks.begin(), item.fallbacks.end());
  if (item.outputs.empty()) {
    ++failed;
    return;
  }
  using Output = FinishedItem::Output;
  truncated += std::ranges::count_if(item.outputs, &Output::is_cut);
  looped += std::ranges::count_if(item.outputs, &Output::is_looped);
  if (!run.task.scores_text()) empty += std::ranges::count_if(item.outputs, &Output::is_empty);
  unreadable += std::ranges::count_if(item.outputs, &Output::is_unreadable);
  prompt_tokens += item.prompt_tokens;
  completion_tokens += item.completion_tokens;
  first_sample_tokens += std::ssize(item.token_ids);
  first_token_seconds.push_back(item.first_token_seconds);
  seconds.push_back(item.seconds);
}

std::string Summary::title() const {
  constexpr size_t kShownDigits = 6;
  const Path data = run.task.data;
  std::vector<std::string> marks;
  if (run.task.num_fewshot > 0) marks.push_back(fmt::format("{}-shot", run.task.num_fewshot));
  for (const char* flag : {"quantize", "temperature", "num-samples"}) {
    if (run.origin.settings.contains(flag)) {
      marks.push_back(fmt::format("{} {}", flag, run.origin.settings.at(flag)));
    }
  }
  marks.push_back("run " +
                  digest_of(to_text({run.origin.digests, run.origin.settings})).substr(0, kShownDigits));
  return fmt::format(
      "{}: {} on {} ({})", run.folder.string(), run.model,
      (data.stem() == "data" ? data.parent_path().filename() / data.filename() : data.filename()).string(),
      fmt::join(marks, ", "));
}

std::string Summary::settings_json() const { return to_text(settings_of(run)); }

std::string Summary::to_json() const {
  OrderedJson summary = {{"format_version", kResultsFormatVersion},
                         {"count", all.count},
                         {"failed", failed},
                         {"resumed", run.resumed},
                         {"truncated", truncated},
                         {"looped", looped},
                         {"empty", empty},
                         {"unreadable", unreadable}};
  add_estimates(figures, all, summary);
  summary["groups"] = OrderedJson::object();
  for (const auto& [column, by_value] : groups) {
    // The values are sorted already, and inserting each would search all before it.
    std::vector<std::pair<std::string, OrderedJson>> entries;
    for (const auto& [value, group] : by_value) {
      add_estimates(figures, group, entries.emplace_back(value, OrderedJson{{"count", group.count}}).second);
    }
    summary["groups"][column] = OrderedJson::object_t(entries.begin(), entries.end());
  }
  summary["usage"] = {{"prompt_tokens", prompt_tokens}, {"completion_tokens", completion_tokens}};
  summary["first_token_seconds"] = percentiles_of(first_token_seconds);
  summary["seconds"] = percentiles_of(seconds);
  summary["settings"] = settings_of(run);
  if (metric == Metric::none) summary["submission_id"] = run.task.submission_id;
  summary["title"] = title();
  summary["layouts"] = layouts;
  summary["hardware"] = hardware;
  if (!fallbacks.empty()) summary["self_check_fallbacks"] = fallbacks;
  summary["model_fingerprint"] = run.origin.digests.at(kModelDigest);
  summary["shoal_version"] = version();
  return to_text(summary, 2) + "\n";
}

bool Summary::is_told_by(std::string_view json) const {
  OrderedJson other = OrderedJson::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!other.is_object()) return false;
  other["resumed"] = run.resumed;
  return to_text(other, 2) + "\n" == to_json();
}

std::string Summary::to_table() const {
  std::string text;
  const auto add_row = [&](std::string_view label, const Estimate& it, int64_t count) {
    text += fmt::format("{:<28} {:.4f}  (95%: {:.4f} to {:.4f}; {})\n", label, it.value, it.low, it.high,
                        counted(count, "item"));
  };
  for (size_t i = 0; i < figures.size(); ++i) add_row(figures[i], all.estimates[i], all.count);
  if (figures.empty()) return fmt::format("{}, not scored\n", counted(all.count, "item"));
  for (const auto& [column, by_value] : groups) {
    for (const auto& [value, group] : by_value) {
      add_row(fmt::format("  {} {}", column, as_json_string(value)), group.estimates[0], group.count);
    }
  }
  return text;
}

}  // namespace shoal::eval
