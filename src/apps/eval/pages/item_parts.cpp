#include "apps/eval/pages/item_parts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "image/resample.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

constexpr size_t kMaxShownImages = 3;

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

std::string describe_output(const FinishedItem::Output& output, bool shows_score) {
  std::string html = shown(trimmed(output.text));
  if (!output.reasoning.empty()) {
    html.insert(0, fmt::format("<details><summary>Thinking</summary>{}</details>", shown(output.reasoning)));
  }
  const auto note = [&](std::string_view text) {
    html += fmt::format("{}<small>[{}]</small>", html.empty() ? "" : " ", text);
  };
  if (output.is_empty) note("empty");
  if (output.is_cut()) note("cut at the token limit");
  if (output.is_looped()) note("cut in a loop");
  if (output.is_unreadable) note("no answer found");
  if (output.prediction && output.prediction != trimmed(output.text)) {
    note("taken for " + shown(*output.prediction));
  }
  if (shows_score && !std::isnan(output.score)) note(fmt::format("scores {:.4g}", output.score));
  return html;
}

}  // namespace

std::string draw_images(const Page& page, const std::vector<std::string>& sources, bool are_embedded,
                        const std::vector<Point>& points, const std::vector<Point>& targets) {
  std::string html;
  for (size_t i = 0; i < std::min(sources.size(), kMaxShownImages); ++i) {
    if (are_embedded) {
      html += i == 0 ? draw_image(sources[i], points, targets) : draw_image(sources[i], {}, {});
    } else if (!is_url(sources[i])) {
      html += fmt::format(R"(<figure><img loading="lazy" alt="{}" data-file="{}"></figure>)",
                          shown(Path(sources[i]).filename().string()), shown(page.link_to(sources[i])));
    }
  }
  return html;
}

void add_outputs(const FinishedItem& result, std::string_view name, Article& article) {
  if (result.outputs.empty()) article.add(name, "Failed: " + result.error, "wrong");
  const bool has_several = result.outputs.size() > 1;
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    article.add_html(has_several ? fmt::format("{} {}", name, i + 1) : std::string(name),
                     describe_output(result.outputs[i], has_several));
  }
  if (result.majority) article.add("Majority", result.majority->text);
}

}  // namespace shoal::eval
