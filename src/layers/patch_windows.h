#pragma once

#include <vector>

#include "image/patch_grid.h"
#include "layers/vision_block.h"

namespace shoal {

// An order of items in which those of each window lie together, and windows of one size too.
struct Windows {
  // Each window lists its items.
  static Windows of(const std::vector<std::vector<int32_t>>& windows);
  // Of `side` x `side` squares of patches. Those at the right and bottom edges may be smaller.
  static Windows over(const PatchGrid& grid, int64_t side);

  std::vector<int32_t> items;
  std::vector<int32_t> numbers;  // of the windows, in the new order
  std::vector<EqualGroups> groups;
};

// For each value of a permutation, its index.
std::vector<int32_t> inverse_of(const std::vector<int32_t>& order);

}  // namespace shoal
