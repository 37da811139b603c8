#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cluster/placement/footprint.h"
#include "cluster/placement/plan.h"

namespace shoal {

// One copy of the model, divided.
struct Replica {
  Division division;
  std::vector<Footprint> footprints;  // by place
};

// A layout on a cluster, whether it fits or not.
struct Placement {
  Layout layout;
  Limits limits;                                         // with the smallest cache that will do
  std::vector<std::shared_ptr<const Replica>> replicas;  // equal ones are shared

  // A seat counts places through all replicas.
  const Footprint& footprint(int seat) const {
    const int places = layout.tp * layout.pp;
    return replicas[seat / places]->footprints[seat % places];
  }
};

struct Shortage {
  int seat = 0;
  int64_t bytes = 0;  // not positive if it fits
};

// Divides a model for any layout of one cluster, in proportion to the ranks' sizes.
class Placer {
 public:
  // Steps may shrink to `least_step_tokens`, and the cache to `least_pages`.
  struct Bounds {
    int64_t least_step_tokens = 0;
    int64_t least_pages = 0;
  };

  Placer(const PlannedModel& model, const MemoryModel& memory, const ClusterSpec& cluster,
         const Bounds& bounds);

  // Ranks are seated node by node, so that a tensor group is a run of seats.
  int rank_at(int seat) const { return seating_[seat]; }
  const Processor& processor_at(int seat) const { return cluster_.ranks[seating_[seat]]; }

  // With the longest steps that fit, or else the shortest.
  Placement place(const Layout& layout, Limits limits) const;
  Shortage worst_shortage(const Placement& placement) const;

 private:
  using SharedReplica = std::shared_ptr<const Replica>;

  Placement place_by_size(const Layout& layout, const Limits& limits,
                          std::span<const int64_t> layer_costs) const;
  bool is_much_faster_and_fits(const Placement& other, const Placement& usual) const;
  SharedReplica divide(int tp, std::span<const int64_t> weights, const Limits& limits,
                       std::span<const int64_t> layer_costs) const;
  SharedReplica measure(Division division, const Limits& limits) const;
  // Moves work from full ranks to others, where sizes alone leave one short.
  SharedReplica squeeze(SharedReplica replica, int first_seat, const Limits& limits) const;
  Shortage worst_shortage(const Replica& replica, int first_seat) const;

  const MemoryModel& memory_;
  ExpertCounts experts_;
  const std::optional<Division>& fixed_;
  const ClusterSpec& cluster_;
  Bounds bounds_;
  std::vector<int64_t> layer_bytes_;
  std::vector<int64_t> layer_work_;  // the bytes that a token reads
  std::vector<int> seating_;
  std::vector<int64_t> weights_;  // by seat
};

}  // namespace shoal
