#pragma once

#include <cstdint>

#include "plan/plan.h"

// The memory model: what a rank's share of a model costs in bytes.

namespace shoal {

int64_t slice_bytes(const TensorSpec& tensor, const Storage& storage, const Shard& shard);

// One token's keys and values in the given layers.
int64_t kv_bytes_per_token(const ModelDescription& model, Range layers, const Shard& shard,
                           Precision precision);

// Fills in the rank's weight, arena, kernel and workspace bytes and its files.
void measure_rank(const ModelDescription& model, std::span<const Storage> storage, const Limits& limits,
                  bool is_gpu, RankPlan& rank);

}  // namespace shoal
