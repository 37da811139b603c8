#include "layers/wide_norm.h"

#include <algorithm>

namespace shoal {

WideNorm::WideNorm(const NormSpec& spec, Loader& loader)
    : weight_(loader.floats(spec.weight)),
      epsilon_(spec.epsilon),
      values_(loader.spec(spec.weight).row_parts.front()),
      held_(loader.shard_of(spec.weight).units_of(values_)),
      counted_(held_),
      is_shared_(loader.shard_of(spec.weight).count > 1) {
  const Shard shard = loader.shard_of(spec.weight);
  for (int earlier = 0; earlier < shard.index; ++earlier) {
    counted_.begin = std::clamp(shard.peer(earlier).units_of(values_).end, counted_.begin, counted_.end);
  }
}

// Each head's sum has a column of its own, so that they are added in one order on any layout.
void WideNorm::apply(Runtime& runtime, std::initializer_list<Use> uses) {
  std::vector<Range> columns;
  int64_t width = 0;
  for (const Use& use : uses) {
    columns.push_back(Range{0, use.norm.values_.size / use.norm.values_.unit}.shifted(width));
    width = columns.back().end;
  }
  Workspace::Frame frame(runtime.workspace);
  const Tensor squares = frame.floats(uses.begin()->heads.rows, width);
  runtime.device.zero(squares);
  for (auto own = columns.begin(); const auto& [norm, heads] : uses) {
    const Range counted = norm.counted_.shifted(-norm.held_.begin);
    runtime.device.sum_squares(
        heads.column_range({counted.begin * norm.values_.unit, counted.end * norm.values_.unit}),
        squares.column_range(*own++).column_range(norm.counted_));
  }
  if (uses.begin()->norm.is_shared_) runtime.tensor_group.all_reduce(squares);
  for (auto own = columns.begin(); const auto& [norm, heads] : uses) {
    runtime.device.normalize_by(
        {Normalization::rms, norm.values_.size, norm.epsilon_, norm.weight_.data<float>()},
        squares.column_range(*own++), heads);
  }
}

}  // namespace shoal
