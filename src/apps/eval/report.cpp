#include "apps/eval/report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "apps/eval/finished_item.h"
#include "apps/eval/latency_plot.h"
#include "base/error.h"
#include "base/statistics.h"
#include "base/version.h"
#include "image/resample.h"
#include "models/interface/prompt_format.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

constexpr size_t kMaxShownItems = 24;
constexpr size_t kMaxShownImages = 3;
constexpr size_t kMaxShownGroups = 200;

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --soft: #8884; --blue: #2a78d6; --orange: #e8710a }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.5em } h2 { font-size: 1.15em; margin-top: 1.8em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .25em 1.5em .25em 0; border-bottom: 1px solid var(--soft) }
th { overflow-wrap: normal } td, dd { white-space: pre-wrap; unicode-bidi: plaintext }
small, dt, .note { opacity: .7 } .figure { font-size: 1.6em; font-weight: 600 }
.plot { max-width: 730px; font-size: 11px } .plot text { fill: currentColor } .plot path { fill: none; stroke-width: 2 }
.plot .grid { stroke: var(--soft); stroke-width: 1 }
.first { stroke: var(--orange); color: var(--orange) } .whole { stroke: var(--blue); color: var(--blue) }
article { display: flex; flex-wrap: wrap; gap: 1em; align-items: start; padding: 1em 0; border-top: 1px solid var(--soft) }
dl { flex: 1 1 20em; display: grid; grid-template-columns: 5em 1fr; gap: .2em .5em; margin: 0 } dd { margin: 0 }
figure { position: relative; margin: 0 } figure img { display: block; outline: 1px solid var(--soft) }
figure svg { position: absolute; inset: 0; width: 100%; height: 100%; overflow: visible }
.point { fill: #f0529c; stroke: #fff; stroke-width: 1.5 } .target { fill: none; stroke: #0c4; stroke-width: 2.5 }
</style>
)";

// Escaped, and cut in the middle if it is long.
std::string shown(std::string_view text) {
  constexpr size_t kEndLength = 500;
  if (text.size() <= 3 * kEndLength) return escape_markup(text);
  const auto start_of_character = [&](size_t at) {
    while (at > 0 && (static_cast<unsigned char>(text[at]) & 0xC0) == 0x80) --at;
    return at;
  };
  return escape_markup(text.substr(0, start_of_character(kEndLength))) + " <small>[…]</small> " +
         escape_markup(text.substr(start_of_character(text.size() - kEndLength)));
}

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
      fmt::format("<p>{}: {} failed, {} cut at max_tokens, {} cut in a loop.</p>\n",
                  counted(summary.all.count, "item"), summary.failed, summary.truncated, summary.looped);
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
  return fmt::format(
      "<h2>Latency</h2>\n<p>The fraction of items that had their <b class=\"first\">first token</b> ({}) and "
      "their "
      "<b class=\"whole\">whole completion</b> ({}) within a time of reaching the scheduler.</p>\n{}\n",
      percentiles(summary.first_token_seconds), percentiles(summary.seconds),
      draw_latencies(summary.first_token_seconds, summary.seconds));
}

Image thumbnail_of(const Image& image) {
  constexpr double kSide = 320;
  const double scale = kSide / static_cast<double>(std::max(image.width, image.height));
  const auto scaled = [&](int64_t side) {
    return std::max<int64_t>(std::llround(static_cast<double>(side) * scale), 1);
  };
  Image small = Image::of_size(scaled(image.width), scaled(image.height));
  std::ranges::transform(
      resize_bilinear(image, small.width, small.height).values, small.pixels.begin(),
      [](float value) { return static_cast<uint8_t>(std::lround(std::clamp(value, 0.0F, 1.0F) * 255)); });
  return small;
}

std::string draw_image(const std::string& source, const std::vector<Point>& points,
                       const std::vector<Point>& targets) try {
  const Image image = load_image(source);
  const Image small = thumbnail_of(image);
  std::string marks;
  const auto mark = [&](const std::vector<Point>& all, std::string_view style, int radius) {
    for (const Point& point : all) {
      marks += fmt::format(R"(<circle class="{}" cx="{:.2f}%" cy="{:.2f}%" r="{}"/>)", style,
                           100 * point.x / static_cast<double>(image.width),
                           100 * point.y / static_cast<double>(image.height), radius);
    }
  };
  mark(targets, "target", 8);
  mark(points, "point", 5);
  return fmt::format(R"(<figure><img alt="" width="{}" height="{}" src="{}"><svg>{}</svg></figure>)",
                     small.width, small.height, to_data_url("image/jpeg", encode_jpeg(small)), marks);
} catch (const InputError&) {
  return {};  // the item's error says why
}

std::string prompt_of(const Item& item) {
  std::string text = item.request.prompt.value_or(fmt::format("{}", fmt::join(item.request.input_ids, " ")));
  for (const Message& message : item.request.messages) {
    text += fmt::format("{}{}: {}", text.empty() ? "" : "\n", message.role, text_of(message));
  }
  return text;
}

std::string item_article(Metric metric, const Item& item, const FinishedItem& result) {
  std::string html = "<article>";
  const std::vector<std::string>& images = item.request.images;
  for (size_t i = 0; i < std::min(images.size(), kMaxShownImages); ++i) {
    html += i == 0 ? draw_image(images[i], result.points, item.targets.value_or(std::vector<Point>()))
                   : draw_image(images[i], {}, {});
  }
  html += "<dl>";
  const auto add = [&](std::string_view name, std::string_view text) {
    html += fmt::format("<dt>{}</dt><dd>{}</dd>", name, shown(text));
  };
  add("Id", result.plain_id());
  if (metric != Metric::none && result.error.empty()) {
    add("Score", fmt::format("{:.4g}", figure_of(metric, result.score)));
  }
  add("Prompt", prompt_of(item));
  if (!result.error.empty()) {
    add("Error", result.error);
  } else if (metric != Metric::perplexity) {
    add(result.finish_reason == "stop" ? "Completion" : "Completion, cut", trimmed(result.text));
    if (result.answer != trimmed(result.text)) add("Taken for", result.answer);
  }
  if (!item.answers.empty()) add("Answer", fmt::format("{}", fmt::join(item.answers, " | ")));
  if (item.targets) add("Targets", std::to_string(item.targets->size()));
  return html + "</dl></article>\n";
}

std::string items_sections(const Summary& summary, const Dataset& dataset, const Journal& journal) {
  const auto section = [&](std::string_view title, std::vector<int64_t> indices) {
    indices.resize(std::min(indices.size(), kMaxShownItems));
    std::string html = indices.empty() ? "" : std::string(title);
    for (const int64_t index : indices) {
      html += item_article(summary.metric, dataset.item(index),
                           FinishedItem::from_json(journal.read(index).data));
    }
    return html;
  };
  std::vector<int64_t> failed;
  std::vector<int64_t> worst;
  for (int64_t index = 0; index < dataset.size(); ++index) {
    (journal.has_failed(index) ? failed : worst).push_back(index);
  }
  std::ranges::stable_sort(worst, {}, [&](int64_t index) {
    const double score = figure_of(summary.metric, summary.scores[index]);
    return std::isnan(score) ? 0 : score * (is_lower_better(summary.metric) ? -1 : 1);
  });
  std::string title = summary.metric == Metric::none ? "<h2>First items</h2>\n" : "<h2>Worst items</h2>\n";
  if (summary.metric == Metric::pointing) {
    title += "<p class=\"note\">Pink dots are the model's points, and green rings the targets.</p>\n";
  }
  return section(title, std::move(worst)) + section("<h2>Failed items</h2>\n", std::move(failed));
}

std::string settings_section(const Summary& summary) {
  std::string html = "<h2>Settings</h2>\n<table>";
  const auto add = [&](std::string_view name, std::string_view value) {
    html += fmt::format("<tr><th>{}</th><td>{}</td></tr>\n", name, shown(value));
  };
  add("--model", summary.run.model);
  add("--data", summary.run.task.data);
  for (const auto& [flag, value] : summary.run.origin.settings) add("--" + flag, value);
  add("Layout", fmt::format("{}", fmt::join(summary.layouts, "\n")));
  if (!summary.fallbacks.empty()) add("Fallbacks", fmt::format("{}", fmt::join(summary.fallbacks, "\n")));
  add("Model fingerprint", summary.run.origin.digests.at(kModelDigest));
  add("Shoal", version());
  return html + "</table>\n";
}

}  // namespace

std::string make_report(const Summary& summary, const Dataset& dataset, const Journal& journal) {
  const std::string title = escape_markup(
      fmt::format("{} on {}", summary.run.model, Path(summary.run.task.data).filename().string()));
  return fmt::format("{0}<title>{1}</title></head><body>\n<h1>{1}</h1>\n{2}{3}{4}{5}</body></html>\n", kHead,
                     title, scores_section(summary), latency_section(summary),
                     items_sections(summary, dataset, journal), settings_section(summary));
}

}  // namespace shoal::eval
