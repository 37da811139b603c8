#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/model_description.h"
#include "core/storage.h"
#include "shoal/options.h"

namespace shoal {

struct Cluster {
  int ranks = 1;
  int ranks_per_node = 1;
  std::optional<int64_t> memory_per_rank;  // usable bytes; unlimited if absent
  bool has_gpus = false;
};

// Rank = stage * tp + place in the tensor group.
struct Layout {
  int tp = 1;
  int pp = 1;
  int dp = 1;
};

// What every rank sizes its buffers by, and the scheduler keeps to.
struct Limits {
  int64_t max_model_len = 0;
  int64_t max_sequences = 0;
  int64_t max_step_tokens = 0;
  int64_t kv_pages = 0;
};

struct RankPlan {
  int rank = 0;
  int stage_index = 0;
  Stage stage;
  Shard shard;
  Range query_heads;
  Range kv_heads;

  int64_t weight_bytes = 0;
  int64_t kv_bytes = 0;
  int64_t arena_bytes = 0;      // for the layers' activations
  int64_t kernel_bytes = 0;     // for the device's own use
  int64_t workspace_bytes = 0;  // those two, the buffers of images and sampling, and a GPU's padding
  std::vector<std::string> files;

  int64_t total_bytes() const { return weight_bytes + kv_bytes + workspace_bytes; }
};

// Who holds which slice.
struct Plan {
  Layout layout;
  Limits limits;
  std::vector<RankPlan> ranks;
};

// The form in which the cluster holds tensors that are stored as `stored`.
std::vector<Storage> held_storage(std::span<const Storage> stored, const Cluster& cluster,
                                  Precision precision);

// A pure function, so every rank arrives at the same plan. It chooses what `options` leave open, and throws
// an InputError that says what would do if the layout is impossible or the model does not fit.
Plan make_plan(const ModelDescription& model, std::span<const Storage> storage, const Cluster& cluster,
               const EngineOptions& options);

}  // namespace shoal
