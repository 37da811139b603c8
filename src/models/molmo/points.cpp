#include "models/molmo/points.h"

#include <algorithm>
#include <charconv>
#include <optional>

namespace shoal::molmo {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kSpaces = " \t\r\n";

// Returns what it removed from the front.
std::string_view take_while(std::string_view& text, std::string_view characters) {
  const std::string_view taken = text.substr(0, std::min(text.find_first_not_of(characters), text.size()));
  text.remove_prefix(taken.size());
  return taken;
}

bool take(std::string_view& text, std::string_view expected) {
  if (!text.starts_with(expected)) return false;
  text.remove_prefix(expected.size());
  return true;
}

// axis, optional digits, ="number"
std::optional<double> take_percentage(std::string_view& text, std::string_view axis) {
  if (!take(text, axis)) return std::nullopt;
  take_while(text, kDigits);
  if (!take(text, "=\"")) return std::nullopt;
  take_while(text, kSpaces);
  const std::string_view number = take_while(text, "0123456789.");
  double value = 0;
  const auto [end, error] = std::from_chars(number.begin(), number.end(), value);
  if (error != std::errc() || end != number.end() || !take(text, "\"") || value > 100) return std::nullopt;
  return value;
}

}  // namespace

std::vector<Point> parse_points(std::string_view completion, int64_t width, int64_t height) {
  std::vector<Point> points;
  for (size_t start = completion.find('x'); start != std::string_view::npos; start = completion.find('x')) {
    completion.remove_prefix(start);
    const std::optional<double> x = take_percentage(completion, "x");
    if (!x || take_while(completion, kSpaces).empty()) continue;
    if (const std::optional<double> y = take_percentage(completion, "y")) {
      points.push_back({*x * static_cast<double>(width) / 100, *y * static_cast<double>(height) / 100});
    }
  }
  return points;
}

}  // namespace shoal::molmo
