#pragma once

#include <functional>

#include "cluster/placement/placement.h"

namespace shoal {

// The limits that the flags leave open. Memory may shrink them, or let them grow.
class DefaultLimits {
 public:
  // Throws an InputError if the flags contradict each other or the model. The arguments must outlive it.
  DefaultLimits(const PlannedModel& model, bool has_gpus, const EngineOptions& options);

  int64_t context() const { return context_; }
  Placer::Bounds bounds() const;
  Limits usual(int stage_count) const;
  // The cache that would never make a sequence wait.
  int64_t ample_pages(const Limits& limits) const;

  // The most pages that a placement with these limits would have room for, or 0 if they do not fit.
  using PagesWith = std::function<int64_t(const Limits&)>;
  // Spends spare memory on speed: on more sequences, and for GPUs on a whole encoder of crops for each rank
  // and on longer steps.
  Limits grown(const Layout& layout, Limits limits, const PagesWith& pages_with) const;

 private:
  int64_t most_decodes(const Layout& layout, const Limits& limits) const;
  Limits with_sequences(Limits limits, int64_t sequences) const;

  const PlannedModel& model_;
  bool has_gpus_;
  const EngineOptions& options_;
  int64_t context_;
};

}  // namespace shoal
