#include "models/shared/mrope.h"

#include <fmt/format.h>

#include <algorithm>

namespace shoal {
namespace {

constexpr std::string_view kSectionKey = "mrope_section";

std::vector<int64_t> read_counts(const RopeSettings& rope, std::vector<int64_t> usual) {
  if (rope.kind() == "longrope") rope.block.require_neutral(rope.kind_key());
  std::vector<int64_t> counts = rope.block.list<int64_t>(kSectionKey);
  if (counts.empty()) return usual;
  if (counts.size() != 3) rope.block.reject(kSectionKey, "must be three counts");
  return counts;
}

}  // namespace

RotarySpec in_sections(RotarySpec rotary, const RopeSettings& rope) {
  const int64_t pairs = std::ssize(rotary.frequencies);
  for (int32_t axis = 0; const int64_t count : read_counts(rope, {16, 24, 24})) {
    rotary.axes.insert(rotary.axes.end(), std::clamp<int64_t>(count, 0, pairs + 1), axis++);
  }
  if (std::ssize(rotary.axes) != pairs) {
    rope.block.reject(kSectionKey, fmt::format("must be three counts that add up to {}", pairs));
  }
  return rotary;
}

RotarySpec interleaved(RotarySpec rotary, const RopeSettings& rope, std::vector<int64_t> usual_counts) {
  const std::vector<int64_t> counts = read_counts(rope, std::move(usual_counts));
  for (int32_t pair = 0; pair < std::ssize(rotary.frequencies); ++pair) {
    rotary.axes.push_back(pair / 3 < counts[pair % 3] ? pair % 3 : 0);
  }
  return rotary;
}

}  // namespace shoal
