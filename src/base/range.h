#pragma once

#include <algorithm>
#include <cstdint>

namespace shoal {

// The whole numbers from `begin` up to, but without, `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(int64_t value) const { return begin <= value && value < end; }
  constexpr Range shifted(int64_t by) const { return {begin + by, end + by}; }
  bool operator==(const Range&) const = default;
};

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// Part `index` of `count` things cut into runs of `length`; the last run may be short.
constexpr Range nth_run(int64_t index, int64_t length, int64_t count) {
  return {index * length, std::min((index + 1) * length, count)};
}

// Part `index` of `count` things dealt into `parts` runs whose sizes differ by at most one.
constexpr Range deal(int64_t count, int64_t parts, int64_t index) {
  return {count * index / parts, count * (index + 1) / parts};
}

}  // namespace shoal
