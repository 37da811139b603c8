#pragma once

#include <span>
#include <string>
#include <vector>

#include "apps/eval/compare/comparison.h"

namespace shoal::eval {

// A comparison as it is printed. Each table starts with its heading.
struct PrintedComparison {
  using Table = std::vector<std::vector<std::string>>;

  explicit PrintedComparison(const Comparison& comparison);

  std::string heading;
  Table scores;
  std::vector<std::string> remarks;
  Table settings;  // empty if none differs
};

// One page of all the comparisons, with every item whose score changed.
void write_comparison_page(const Path& path, std::span<const Comparison> comparisons);

}  // namespace shoal::eval
