#include "apps/eval/summary.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <numeric>

#include "apps/eval/finished_item.h"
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
  for (const auto& [flag, text] : run.origin.settings) {
    std::string key = flag;
    std::ranges::replace(key, '-', '_');
    const bool is_text = flag.ends_with("-template") || flag.ends_with("-column");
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

  // Adds the circular accuracy to the metric's own figures.
  std::vector<Estimate> estimates(size_t figure_count, const std::vector<int32_t>& items,
                                  const std::vector<Score>& scores) const {
    std::map<int32_t, Score> sums;
    for (const int32_t item : items) {
      sums.try_emplace(originals_[item], Score{.weight = 0}).first->second += scores[item];
    }
    std::vector<Score> questions;
    std::vector<Score> circular;
    for (const auto& [original, sum] : sums) {
      questions.push_back(sum);
      // --limit or a group may leave out some copies.
      if (sum.weight == copies_.at(original)) circular.push_back({{sum.values[0] == sum.weight ? 1.0 : 0.0}});
    }
    std::vector<Estimate> all = estimate(Metric::multiple_choice, figure_count, questions);
    all.push_back(estimate(Metric::multiple_choice, 1, circular).front());
    return all;
  }

 private:
  const std::vector<int32_t>& originals_;
  std::map<int32_t, double> copies_;
};

}  // namespace

Summary::Summary(RunDescription description, const Dataset& dataset, const Journal& journal)
    : run(std::move(description)),
      metric(dataset.metric()),
      figures(figure_names(metric, run.task.by_likelihood)) {
  scores.reserve(dataset.size());
  for (int64_t index = 0; index < dataset.size(); ++index) {
    const FinishedItem item = FinishedItem::from_json(journal.read(index).data);
    scores.push_back(item.score);
    layouts.insert(item.layout);
    fallbacks.insert(item.fallbacks.begin(), item.fallbacks.end());
    if (journal.has_failed(index)) {
      ++failed;
      continue;
    }
    truncated += item.finish_reason == "length" ? 1 : 0;
    looped += item.finish_reason == "repetition" ? 1 : 0;
    prompt_tokens += item.prompt_tokens;
    generated_tokens += std::ssize(item.token_ids);
    first_token_seconds.push_back(item.first_token_seconds);
    seconds.push_back(item.seconds);
  }
  const Questions questions(dataset);
  const bool is_circular = !dataset.originals().empty();
  const auto group_of = [&](const std::vector<int32_t>& members) -> Group {
    if (is_circular) return {std::ssize(members), questions.estimates(figures.size(), members, scores)};
    std::vector<Score> theirs(members.size());
    std::ranges::transform(members, theirs.begin(), [&](int32_t index) { return scores[index]; });
    return {std::ssize(members), estimate(metric, figures.size(), theirs)};
  };
  std::vector<int32_t> everyone(dataset.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  all = group_of(everyone);
  for (const auto& [column, by_value] : dataset.groups()) {
    for (const auto& [value, members] : by_value) groups[column][value] = group_of(members);
  }
  if (is_circular) figures.emplace_back("circular_accuracy");
}

std::string Summary::settings_json() const { return to_text(settings_of(run)); }

std::string Summary::to_json() const {
  OrderedJson summary = {{"format_version", kResultsFormatVersion},
                         {"count", all.count},
                         {"failed", failed},
                         {"resumed", run.resumed},
                         {"truncated", truncated},
                         {"looped", looped}};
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
  summary["usage"] = {{"prompt_tokens", prompt_tokens}, {"completion_tokens", generated_tokens}};
  summary["first_token_seconds"] = percentiles_of(first_token_seconds);
  summary["seconds"] = percentiles_of(seconds);
  summary["settings"] = settings_of(run);
  if (metric == Metric::none) summary["submission_id"] = run.task.submission_id;
  summary["layouts"] = layouts;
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
