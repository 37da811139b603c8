#pragma once

#include <memory>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "loader/source.h"
#include "models/model.h"
#include "plan/plan.h"

namespace shoal {

// A checkpoint that agrees with its configuration, as far as its headers or names show. No weight is read.
struct OpenedModel : DescribedModel {
  explicit OpenedModel(const EngineOptions& options);

  Plan place_on(const Cluster& cluster, const EngineOptions& options,
                const TypicalRequest& request = {}) const;
  RankShare share_of(const RankPlan& rank) const;

  std::vector<Storage> storage;
  std::vector<std::string> unused_tensors;  // see surprising_tensors
};

}  // namespace shoal
