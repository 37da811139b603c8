#include "core/tensor_table.h"

#include <fmt/format.h>

#include <functional>
#include <numeric>

namespace shoal {

Range Shard::units_of(const Partition& partition) const {
  if (partition.unit == 0) return {0, 1};
  const Range readers = deal(ceil_div(partition.size, partition.unit) * partition.readers, count, index);
  const int64_t first = readers.begin / partition.readers;
  return {first, readers.empty() ? first : ceil_div(readers.end, partition.readers)};
}

Range Shard::share_of(const Partition& partition) const {
  if (partition.unit == 0) return {0, partition.size};
  const Range units = units_of(partition);
  return {units.begin * partition.unit, std::min(units.end * partition.unit, partition.size)};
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

Slice slice_of(const TensorSpec& tensor, const Shard& shard) {
  Slice slice = {.columns = shard.share_of(tensor.columns)};
  int64_t part_start = 0;
  for (const Partition& part : tensor.row_parts) {
    const Range rows = shard.share_of(part).shifted(part_start);
    part_start += part.size;
    if (rows.empty()) continue;
    if (!slice.rows.empty() && slice.rows.back().end == rows.begin) {
      slice.rows.back().end = rows.end;
    } else {
      slice.rows.push_back(rows);
    }
  }
  return slice;
}

}  // namespace shoal
