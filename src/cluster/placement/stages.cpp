#include "cluster/placement/stages.h"

#include <limits>
#include <numeric>
#include <tuple>

#include "base/error.h"

namespace shoal {
namespace {

// The best way found to cut some first layers into some first stages.
struct Cut {
  double largest = std::numeric_limits<double>::infinity();
  double squares = 0;
  int64_t last_stage_begin = 0;

  bool is_better_than(const Cut& other) const {
    return std::tie(largest, squares) < std::tie(other.largest, other.squares);
  }
};

}  // namespace

std::vector<Range> balance_stages(std::span<const int64_t> layer_costs, std::span<const int64_t> capacities) {
  const auto stage_count = static_cast<int>(capacities.size());
  const int64_t layers = std::ssize(layer_costs);
  expect(stage_count >= 1 && stage_count <= layers, "a layer for every stage");
  std::vector<int64_t> before(layers + 1);
  std::partial_sum(layer_costs.begin(), layer_costs.end(), before.begin() + 1);

  std::vector best(stage_count + 1, std::vector<Cut>(layers + 1));  // [stages][layers]
  best[0][0] = {.largest = 0};
  for (int stages = 1; stages <= stage_count; ++stages) {
    const int64_t last_end = layers - (stage_count - stages);
    for (int64_t end = stages == stage_count ? layers : stages; end <= last_end; ++end) {
      for (int64_t begin = stages - 1; begin < (stages == 1 ? 1 : end); ++begin) {
        const Cut& earlier = best[stages - 1][begin];
        const auto cost = static_cast<double>(before[end] - before[begin]);
        const double load = cost / static_cast<double>(capacities[stages - 1]);
        const Cut cut = {std::max(earlier.largest, load), earlier.squares + (cost * load), begin};
        if (cut.is_better_than(best[stages][end])) best[stages][end] = cut;
      }
    }
  }

  std::vector<Range> runs(stage_count);
  int64_t end = layers;
  for (int stage = stage_count - 1; stage >= 0; --stage) {
    runs[stage] = {best[stage + 1][end].last_stage_begin, end};
    end = runs[stage].begin;
  }
  return runs;
}

}  // namespace shoal
