#include "weights/tensor_table.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

namespace shoal {

Shard Shard::weighted(int index, const std::vector<int64_t>& weights, bool has_whole_segments) {
  Shard shard = {index, static_cast<int>(weights.size()), {}, has_whole_segments};
  if (std::ranges::adjacent_find(weights, std::not_equal_to()) == weights.end()) return shard;
  shard.weight_before.resize(weights.size() + 1);
  std::partial_sum(weights.begin(), weights.end(), shard.weight_before.begin() + 1);
  return shard;
}

int64_t Shard::widest_shard(const Partition& partition) const {
  const int64_t lot_size = has_whole_segments ? partition.segment_size() : partition.unit;
  const int64_t lots = ceil_div(partition.size, lot_size);
  if (weight_before.empty()) return ceil_div(lots, count) * lot_size;
  int64_t heaviest = 0;
  for (int rank = 0; rank < count; ++rank) {
    heaviest = std::max(heaviest, weight_before[rank + 1] - weight_before[rank]);
  }
  return ceil_div(lots * heaviest, weight_before.back()) * lot_size;
}

Range Shard::units_of(const Partition& partition) const {
  if (partition.unit == 0) return {0, 1};
  const int64_t all = ceil_div(partition.size, partition.unit) * partition.readers;
  const int64_t lot_size = has_whole_segments ? partition.segment_units : 1;
  const int64_t lots = ceil_div(all, lot_size);
  const auto cut_before = [&](int rank) {
    const int64_t lot = weight_before.empty() ? deal(lots, count, rank).begin
                                              : ((lots * weight_before[rank]) + (weight_before.back() / 2)) /
                                                    weight_before.back();
    return std::min(lot * lot_size, all);
  };
  const Range readers = {cut_before(index), cut_before(index + 1)};
  const int64_t first = readers.begin / partition.readers;
  return {first, readers.empty() ? first : ceil_div(readers.end, partition.readers)};
}

Range Shard::share_of(const Partition& partition) const {
  if (partition.unit == 0) return {0, partition.size};
  const Range units = units_of(partition);
  return {std::min(units.begin * partition.unit, partition.size),
          std::min(units.end * partition.unit, partition.size)};
}

std::string Division::file_of(int place) const {
  return fmt::format("rank-{:05}-of-{:05}.safetensors", place, ranks());
}

Stage Division::stage_of(int place) const {
  const int stage = place / tp();
  return {stages[stage].layers, stage == 0, stage == pp() - 1};
}

bool Site::is_in(const Stage& stage) const {
  switch (kind) {
    case input:
      return stage.is_first;
    case layer:
      return stage.layers.contains(layer_index);
    case output:
      return stage.is_last;
    case input_and_output:
      return stage.is_first || stage.is_last;
    case every_stage:
      return true;
    case unused:
      break;
  }
  return false;
}

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string describe(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

int64_t Slice::row_count() const {
  int64_t count = 0;
  for (const Range& range : rows) count += range.size();
  return count;
}

Shard shard_of(const TensorSpec& tensor, const Shard& shard) {
  const Site& site = tensor.site;
  const bool is_whole =
      (shard.deals_crops && site.is_per_crop) || (shard.deals_experts && site.is_in_expert());
  return is_whole ? Shard() : shard;
}

Slice slice_of(const TensorSpec& tensor, const Shard& group) {
  const Site& site = tensor.site;
  if (site.is_in_expert() && !group.experts_of(site.expert_count).contains(site.expert)) return {};
  const Shard shard = shard_of(tensor, group);
  Slice slice = {.columns = shard.share_of(tensor.columns)};
  int64_t part_start = 0;
  for (const Partition& part : tensor.row_parts) {
    const Range rows = shard.share_of(part).shifted(part_start);
    part_start += part.size;
    if (rows.empty()) continue;
    if (!tensor.reverses_parts && !slice.rows.empty() && slice.rows.back().end == rows.begin) {
      slice.rows.back().end = rows.end;
    } else {
      slice.rows.push_back(rows);
    }
  }
  if (tensor.reverses_parts) std::ranges::reverse(slice.rows);
  return slice;
}

}  // namespace shoal
