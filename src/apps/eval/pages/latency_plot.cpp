#include "apps/eval/pages/latency_plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "text/strings.h"

namespace shoal::eval {
namespace {

constexpr double kLeft = 48;
constexpr double kRight = 700;
constexpr double kTop = 12;
constexpr double kBottom = 212;

// Whole powers of ten.
struct LogAxis {
  int first = 0;
  int last = 0;

  static double power_of(double seconds) { return std::log10(std::max(seconds, 1e-6)); }
  double x_of(double power) const { return std::lerp(kLeft, kRight, (power - first) / (last - first)); }
};

double y_of(double fraction) { return std::lerp(kBottom, kTop, fraction); }

std::string draw_grid(const LogAxis& axis) {
  std::string svg;
  for (int percent = 0; percent <= 100; percent += 25) {
    svg +=
        fmt::format(R"(<path class="grid" d="M{} {}H{}"/><text x="{}" y="{}" text-anchor="end">{}%</text>)",
                    kLeft, y_of(percent / 100.0), kRight, kLeft - 6, y_of(percent / 100.0) + 4, percent);
  }
  for (int power = axis.first; power <= axis.last; ++power) {
    for (const int factor : {1, 2, 5}) {
      if (factor > 1 && (power == axis.last || axis.last - axis.first > 4)) break;
      const double seconds = factor * std::pow(10, power);
      svg += fmt::format(
          R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4:g} {5}</text>)",
          axis.x_of(LogAxis::power_of(seconds)), kTop, kBottom, kBottom + 18,
          power < 0 ? seconds * 1000 : seconds, power < 0 ? "ms" : "s");
    }
  }
  return svg;
}

std::string draw_curve(const std::vector<double>& sorted, const LogAxis& axis, std::string_view name) {
  const size_t steps = std::min<size_t>(sorted.size(), 200);
  std::string path = fmt::format("M{} {}", kLeft, kBottom);
  for (size_t step = 1; step <= steps; ++step) {
    const size_t count = step * sorted.size() / steps;
    path += fmt::format("H{:.1f}V{:.1f}", axis.x_of(LogAxis::power_of(sorted[count - 1])),
                        y_of(static_cast<double>(count) / static_cast<double>(sorted.size())));
  }
  return fmt::format(R"(<path class="{}" d="{}H{}"/>)", name, path, kRight);
}

}  // namespace

std::string draw_latencies(const std::vector<double>& first_token_seconds, const std::vector<double>& seconds,
                           std::string_view caption) {
  const LogAxis axis = {static_cast<int>(std::floor(LogAxis::power_of(first_token_seconds.front()))),
                        static_cast<int>(std::floor(LogAxis::power_of(seconds.back()))) + 1};
  return R"(<svg class="plot" viewBox="0 0 730 260" role="img" aria-label="Share of items by latency">)" +
         draw_grid(axis) + draw_curve(seconds, axis, "whole") +
         draw_curve(first_token_seconds, axis, "first") +
         fmt::format(R"(<text x="{}" y="254">{}</text></svg>)", kLeft, escape_markup(caption));
}

}  // namespace shoal::eval
