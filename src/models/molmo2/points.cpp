#include "models/molmo2/points.h"

#include <algorithm>
#include <cmath>

#include "text/strings.h"

namespace shoal::molmo2 {
namespace {

constexpr int64_t kWholeSide = 1000;

// Returns what precedes the first of the `ends`, and removes both.
std::string_view take_until(std::string_view& text, std::string_view ends) {
  const std::string_view taken = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::optional<double> to_pixels(std::string_view thousandths, int64_t side) {
  const int64_t value = parse_integer(thousandths).value_or(-1);
  if (thousandths.size() < 3 || value < 0 || value > kWholeSide) return std::nullopt;
  return static_cast<double>(value * side) / kWholeSide;
}

void add_points_of_image(std::string_view group, const std::vector<ImageSize>& images, Result& result) {
  const std::vector<std::string_view> words = split_words(group);
  const double number = words.empty() ? 0 : parse_number(words.front()).value_or(0);
  if (number < 1 || number > static_cast<double>(images.size()) || number != std::floor(number)) return;
  const auto image = static_cast<int32_t>(number) - 1;
  for (size_t word = 1; word + 2 < words.size(); word += 3) {
    const std::optional<double> x = to_pixels(words[word + 1], images[image].width);
    const std::optional<double> y = to_pixels(words[word + 2], images[image].height);
    if (!x || !y) continue;
    result.points.push_back({*x, *y});
    if (images.size() > 1) result.point_images.push_back(image);
  }
}

}  // namespace

void add_points_of_text(const std::vector<ImageSize>& images, Result& result) {
  std::string_view completion = result.text;
  const auto skip_past = [&](std::string_view mark) {
    const size_t place = completion.find(mark);
    if (place != std::string_view::npos) completion.remove_prefix(place + mark.size());
    return place != std::string_view::npos;
  };
  // An output that is cut within the list may end within a number.
  while (skip_past("<points") && skip_past(" coords=\"") && completion.find('"') != std::string_view::npos) {
    for (std::string_view groups = take_until(completion, "\""); !groups.empty();) {
      add_points_of_image(take_until(groups, "\t:;,"), images, result);
    }
  }
}

}  // namespace shoal::molmo2
