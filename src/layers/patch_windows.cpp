#include "layers/patch_windows.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace shoal {

Windows Windows::of(const std::vector<std::vector<int32_t>>& windows) {
  Windows sorted = {.numbers = std::vector<int32_t>(windows.size())};
  std::iota(sorted.numbers.begin(), sorted.numbers.end(), 0);
  std::ranges::stable_sort(sorted.numbers, std::greater(), [&](int32_t it) { return windows[it].size(); });
  for (size_t size = 0; const int32_t number : sorted.numbers) {
    const std::vector<int32_t>& window = windows[number];
    if (window.size() != size) sorted.groups.push_back({.rows = {std::ssize(sorted.items)}, .count = 0});
    size = window.size();
    sorted.items.insert(sorted.items.end(), window.begin(), window.end());
    sorted.groups.back().rows.end = std::ssize(sorted.items);
    ++sorted.groups.back().count;
  }
  return sorted;
}

Windows Windows::over(const PatchGrid& grid, int64_t side) {
  const int64_t patches = side * grid.merge;
  const int64_t across = ceil_div(grid.columns, patches);
  std::vector<std::vector<int32_t>> windows(ceil_div(grid.rows, patches) * across);
  for (int32_t patch = 0; patch < grid.count(); ++patch) {
    const auto [row, column] = grid.place_of(patch);
    windows[(row / patches * across) + (column / patches)].push_back(patch);
  }
  return of(windows);
}

std::vector<int32_t> inverse_of(const std::vector<int32_t>& order) {
  std::vector<int32_t> inverse(order.size());
  for (int32_t index = 0; index < std::ssize(order); ++index) inverse[order[index]] = index;
  return inverse;
}

}  // namespace shoal
