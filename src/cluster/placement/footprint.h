#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "cluster/placement/plan.h"

// The memory model: what a rank's shard of a model costs in bytes.

namespace shoal {

// The form in which the cluster holds tensors that are stored as `stored`.
std::vector<Storage> held_storage(std::span<const Storage> stored, bool has_gpus, Precision precision);

int64_t slice_bytes(const TensorSpec& tensor, const Storage& storage, const Shard& shard);

class MemoryModel {
 public:
  MemoryModel(const PlannedModel& model, bool has_gpus, Precision precision);

  // With the draft model, if the rank holds that. Its time does not grow with the number of tensors, so that
  // thousands of placements can be tried.
  Footprint measure(const Stage& stage, const Shard& shard, const Limits& limits) const;
  // Of each layer alone. The first and last carry what lies before and after them.
  std::vector<Footprint> layer_footprints() const;
  std::vector<std::string> files_of(const Stage& stage, const Shard& shard) const;

 private:
  // Tensors that differ only in name, layer and expert.
  struct Kind {
    TensorId example = 0;
    // [layer][expert]: how many lie before both. Where there are no layers or no experts, all are in the
    // first.
    std::vector<std::vector<int64_t>> count_before;

    int64_t count_in(const Stage& stage, const Shard& shard, const Site& site) const;
  };

  void add_weights(const Kind& kind, const Stage& stage, const Shard& group, Footprint& footprint) const;
  void add_workspace(const Stage& stage, const Shard& shard, const Limits& limits,
                     Footprint& footprint) const;
  void add_draft_model(const Limits& limits, Footprint& footprint) const;

  const ModelDescription& model_;
  std::vector<Storage> storage_;
  DryRun dry_run_;
  bool is_pre_split_;
  bool has_gpus_;
  Precision precision_;
  std::vector<Kind> kinds_;
  std::unique_ptr<const MemoryModel> draft_;  // null without a draft model
};

}  // namespace shoal
