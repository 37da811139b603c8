#include "apps/eval/pages/report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "apps/eval/pages/item_parts.h"
#include "apps/eval/pages/latency_plot.h"
#include "apps/eval/results/figures.h"
#include "apps/eval/scoring/answers.h"
#include "apps/eval/scoring/metric.h"
#include "base/statistics.h"
#include "base/version.h"
#include "models/interface/prompt_format.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

constexpr size_t kMaxShownGroups = 200;

std::string estimate_cells(const Summary::Group& group, std::string_view style) {
  std::string cells;
  for (const Estimate& it : group.estimates) {
    cells += fmt::format(R"(<td><span class="{}">{:.4f}</span> <small>{:.4f} to {:.4f}</small></td>)", style,
                         it.value, it.low, it.high);
  }
  return cells;
}

std::string scores_section(const Summary& summary) {
  std::string html =
      fmt::format("<p>{}, of which {} failed.", counted(summary.all.count, "item"), summary.failed);
  if (!summary.run.task.scores_text()) {
    html += fmt::format(" Outputs: {} empty, {} cut at the token limit, {} cut in a loop, {} unreadable.",
                        summary.empty, summary.truncated, summary.looped, summary.unreadable);
  }
  html += "</p>\n";
  if (summary.figures.empty()) return html + "<p>Not scored. submission.json holds the answers.</p>\n";
  const std::string names = fmt::format("<th>{}</th>", fmt::join(summary.figures, "</th><th>"));
  html += fmt::format(
      "<table><tr>{}</tr><tr>{}</tr></table>\n"
      "<p class=\"note\">Each with its 95% confidence interval. {} is better. Failed items {}.</p>\n",
      names, estimate_cells(summary.all, "figure"), is_lower_better(summary.metric) ? "Lower" : "Higher",
      leaves_out_failures(summary.metric) ? "are left out" : "count as wrong");
  for (const auto& [column, by_value] : summary.groups) {
    html +=
        fmt::format("<h2>By {0}</h2>\n<table><tr><th>{0}</th><th>Items</th>{1}</tr>\n", shown(column), names);
    size_t rows = 0;
    for (const auto& [value, group] : by_value) {
      if (++rows > kMaxShownGroups) break;
      html += fmt::format("<tr><td>{}</td><td>{}</td>{}</tr>\n", shown(value), group.count,
                          estimate_cells(group, ""));
    }
    html += rows > kMaxShownGroups ? "</table>\n<p>summary.json has the rest.</p>\n" : "</table>\n";
  }
  return html;
}

std::string latency_section(const Summary& summary) {
  if (summary.seconds.empty()) return {};
  const auto percentiles = [](std::vector<double> values) {
    return fmt::format("median {:.3g} s, 99th percentile {:.3g} s", quantile(values, 0.5),
                       quantile(values, 0.99));
  };
  const std::string caption =
      fmt::format("{} on {}", summary.run.model,
                  fmt::join(summary.hardware.empty() ? summary.layouts : summary.hardware, "; "));
  return fmt::format(
      "<h2>Latency</h2>\n<p>The fraction of items that had their <b class=\"first\">first token</b> ({}) and "
      "their "
      "<b class=\"whole\">whole completion</b> ({}) within a time of reaching the scheduler.</p>\n{}\n",
      percentiles(summary.first_token_seconds), percentiles(summary.seconds),
      draw_latencies(summary.first_token_seconds, summary.seconds, caption));
}

std::string prompt_of(const Item& item) {
  std::string text = item.request.prompt.value_or(fmt::format("{}", fmt::join(item.request.input_ids, " ")));
  for (const Message& message : item.request.messages) {
    text += fmt::format("{}{}: {}", text.empty() ? "" : "\n", message.role, text_of(message));
  }
  return text;
}

// A row for each choice. Without likelihoods, the prompt shows them.
std::string likelihood_table(const Item& item, const FinishedItem& result) {
  std::string html =
      "<table><tr><th></th><th>Choice</th><th>Log-likelihood</th><th>Per character</th><th></th></tr>";
  for (size_t i = 0; i < std::min(item.choices.size(), result.log_likelihoods.size()); ++i) {
    const bool is_right = std::ranges::count(item.answers, letter_of(i)) > 0;
    const double total = result.log_likelihoods[i];
    html += fmt::format(
        R"(<tr class="{}"><th>{}</th><td>{}</td><td>{:.3f}</td><td>{:.3f}</td><td class="number">{}{}</td></tr>)",
        is_right ? "right" : "", letter_of(i), shown(item.choices[i]), total,
        per_character(total, item.choices[i]), result.answer == letter_of(i) ? "chosen " : "",
        is_right ? "right" : "");
  }
  return html + "</table>";
}

void tag_outcomes(const Summary& summary, const FinishedItem& result, Article& article) {
  using Output = FinishedItem::Output;
  const auto tag = [&](const char* outcome, bool holds) {
    if (holds) article.tag("Show", outcome);
  };
  const double score = figure_of(summary.metric, result.score);
  const bool is_graded = is_share(summary.metric) && !result.outputs.empty();
  tag("failed", result.outputs.empty());
  tag("right", is_graded && score == 1);
  tag("partly right", is_graded && score > 0 && score < 1);
  tag("wrong", is_graded && score == 0);
  tag("empty", !summary.run.task.scores_text() && std::ranges::any_of(result.outputs, &Output::is_empty));
  tag("cut", std::ranges::any_of(result.outputs, &Output::is_cut));
  tag("looped", std::ranges::any_of(result.outputs, &Output::is_looped));
  tag("unreadable", std::ranges::any_of(result.outputs, &Output::is_unreadable));
}

Article article_of(const Summary& summary, const Item& item, const FinishedItem& result) {
  Article article = {result.plain_id()};
  tag_outcomes(summary, result, article);
  if (summary.metric != Metric::none && !result.outputs.empty()) {
    std::string scores = fmt::format("{:.4g}", figure_of(summary.metric, result.score));
    for (size_t i = 1; i < summary.figures.size() && summary.figures[i] != kCircularAccuracy; ++i) {
      scores += fmt::format(" <small>{} {:.4g}</small>", summary.figures[i],
                            figure_of(summary.metric, score_in(summary.figures[i], result)));
    }
    article.add_html("Score", scores);
  }
  const bool is_seen = !result.prompt.empty();
  article.add(is_seen ? "Prompt" : "Question", is_seen ? result.prompt : prompt_of(item), "prompt");
  if (!result.log_likelihoods.empty()) {
    article.add_html("Choices", likelihood_table(item, result));
  } else if (summary.metric != Metric::perplexity || result.outputs.empty()) {
    add_outputs(result, "Output", article);
  }
  std::vector<std::string> answers = item.answers;
  for (std::string& answer : answers) {
    if (item.is_choice() && !item.choices.empty()) answer += ": " + item.choices[answer.front() - 'A'];
  }
  if (!answers.empty()) article.add("Answer", fmt::to_string(fmt::join(answers, " | ")));
  if (item.targets) article.add("Targets", std::to_string(item.targets->size()));
  for (const auto& [column, value] : item.groups) {
    article.add(column, value);
    article.tag("By " + column, value);
  }
  return article;
}

// The worst first. Failures come after them, so that many alike do not hide the rest.
std::vector<int32_t> order_of_items(const Summary& summary, const Journal& journal) {
  const auto merit = [&](int32_t index) {
    const float score = summary.item_scores[index];
    return std::pair(std::isnan(score) ? 0 : score * (is_lower_better(summary.metric) ? -1.0F : 1.0F), index);
  };
  std::vector<int32_t> order(summary.all.count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, merit);
  std::ranges::stable_partition(order, [&](int32_t index) { return !journal.has_failed(index); });
  return order;
}

void add_items(const Summary& summary, const Dataset& dataset, const Journal& journal, Page& page) {
  page.add(summary.metric == Metric::none ? "<h2>Items</h2>\n" : "<h2>Items, the worst first</h2>\n");
  if (summary.metric == Metric::pointing) {
    page.add("<p class=\"note\">Pink dots are the model's points, and green rings the targets.</p>\n");
  }
  ItemList list(page);
  for (int64_t place = 0; const int32_t index : order_of_items(summary, journal)) {
    const Item item = dataset.item(index);
    const FinishedItem result = FinishedItem::from_json(journal.read(index).data);
    Article article = article_of(summary, item, result);
    article.figures = draw_images(page, item.request.images, place++ < kItemsWithThumbnails, result.points,
                                  item.targets.value_or(std::vector<Point>()));
    list.add(article);
  }
  list.finish();
}

std::string settings_section(const Summary& summary) {
  std::string html = "<h2>Settings</h2>\n<table>";
  const auto add = [&](std::string_view name, std::string_view value) { html += named_row(name, value); };
  add("--model", summary.run.model);
  add("--data", summary.run.task.data);
  for (const auto& [flag, value] : summary.run.origin.settings) {
    add("--" + flag, trimmed(value) == value ? value : as_json_string(value));
  }
  if (!summary.hardware.empty()) add("Hardware", fmt::format("{}", fmt::join(summary.hardware, "\n")));
  add("Layout", fmt::format("{}", fmt::join(summary.layouts, "\n")));
  if (!summary.fallbacks.empty()) add("Fallbacks", fmt::format("{}", fmt::join(summary.fallbacks, "\n")));
  add("Model fingerprint", summary.run.origin.digests.at(kModelDigest));
  add("Shoal", version());
  return html + "</table>\n";
}

}  // namespace

void write_report(const Summary& summary, const Dataset& dataset, const Journal& journal) {
  Page::write(summary.run.folder / "report.html", summary.title(), [&](Page& page) {
    page.add(scores_section(summary) + settings_section(summary) + latency_section(summary));
    add_items(summary, dataset, journal, page);
  });
}

}  // namespace shoal::eval
