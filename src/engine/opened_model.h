#pragma once

#include <memory>
#include <vector>

#include "cluster/placement/plan.h"
#include "models/registry.h"
#include "weights/checkpoint.h"
#include "weights/loading/source.h"

namespace shoal {

// A checkpoint that agrees with its configuration, as far as its headers or names show. No weight is read.
struct OpenedModel : DescribedModel {
  explicit OpenedModel(const EngineOptions& given, bool is_served = false);

  Plan place_on(const ClusterSpec& cluster, const EngineOptions& flags,
                const TypicalRequest& request = {}) const;
  RankShard share_of(const RankPlan& rank) const;

  std::vector<Storage> storage;
  std::vector<std::string> unused_tensors;   // see surprising_tensors
  std::unique_ptr<const OpenedModel> draft;  // null without --draft-model
};

}  // namespace shoal
