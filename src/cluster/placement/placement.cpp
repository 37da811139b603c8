#include "cluster/placement/placement.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include "cluster/placement/stages.h"

namespace shoal {
namespace {

// Whole numbers in the proportions of `sizes`.
std::vector<int64_t> as_weights(const std::vector<double>& sizes) {
  constexpr double kHeaviest = 4096;
  const double largest = std::ranges::max(sizes);
  std::vector<int64_t> weights(sizes.size());
  std::ranges::transform(sizes, weights.begin(), [&](double size) {
    return std::max<int64_t>(std::llround(kHeaviest * size / largest), 1);
  });
  return weights;
}

// A GPU's size is its memory, and that of CPUs their speed. Near sizes count as one, so that a few megabytes
// in use on one card do not change the plan from run to run.
std::vector<int64_t> weigh_ranks(const ClusterSpec& cluster) {
  constexpr double kNear = 1.15;
  std::vector<double> sizes;
  sizes.reserve(cluster.ranks.size());
  for (const Processor& rank : cluster.ranks) {
    sizes.push_back(
        std::max(cluster.has_gpus ? static_cast<double>(rank.memory) : rank.operations_per_second, 1.0));
  }
  std::map<double, double> rounded;
  for (const double size : sizes) rounded[size] = size;
  double least_of_class = 0;
  for (auto& [size, counts_as] : rounded) {
    if (size > kNear * least_of_class) least_of_class = size;
    counts_as = least_of_class;
  }
  for (double& size : sizes) size = rounded[size];
  return as_weights(sizes);
}

// By node, and then by size, each in order of first appearance. Rank 0 thus keeps the first seat.
std::vector<int> seat_ranks(const ClusterSpec& cluster, const std::vector<int64_t>& weights) {
  std::vector<int> seating(cluster.size());
  std::map<std::pair<int, int64_t>, int> first_rank;
  for (int rank = 0; rank < cluster.size(); ++rank) {
    seating[rank] = rank;
    first_rank.try_emplace({cluster.ranks[rank].node, weights[rank]}, rank);
  }
  std::ranges::stable_sort(seating, {}, [&](int rank) {
    const int node = cluster.ranks[rank].node;
    return std::pair(node, first_rank[{node, weights[rank]}]);
  });
  return seating;
}

}  // namespace

Placer::Placer(const PlannedModel& model, const MemoryModel& memory, const ClusterSpec& cluster,
               const Bounds& bounds)
    : memory_(memory),
      experts_(model.description.experts),
      fixed_(model.division),
      cluster_(cluster),
      bounds_(bounds) {
  for (const Footprint& layer : memory.layer_footprints()) {
    layer_bytes_.push_back(layer.weight_bytes + (bounds.least_pages * layer.page_bytes));
    layer_work_.push_back(std::llround(layer.bytes_read(experts_, 1)));
  }
  const std::vector<int64_t> by_rank = weigh_ranks(cluster);
  seating_ = seat_ranks(cluster, by_rank);
  if (model.is_for_pre_split_files) std::ranges::sort(seating_);
  for (const int rank : seating_) weights_.push_back(by_rank[rank]);
}

Placement Placer::place(const Layout& layout, Limits limits) const {
  Placement placement = place_by_size(layout, limits, layer_bytes_);
  while (worst_shortage(placement).bytes > 0 && limits.max_step_tokens > bounds_.least_step_tokens) {
    limits.max_step_tokens /= 2;
    placement = place_by_size(layout, limits, layer_bytes_);
  }
  if (layout.pp > 1 && !fixed_) {
    Placement by_work = place_by_size(layout, limits, layer_work_);
    if (is_much_faster_and_fits(by_work, placement)) placement = std::move(by_work);
  }
  for (int replica = 0; replica < layout.dp && !fixed_; ++replica) {
    const int first_seat = replica * layout.tp * layout.pp;
    placement.replicas[replica] = squeeze(placement.replicas[replica], first_seat, limits);
    if (worst_shortage(*placement.replicas[replica], first_seat).bytes > 0) break;
  }
  placement.limits.kv_pages = bounds_.least_pages;
  return placement;
}

// Stages of equal bytes leave a shallow model's first stage little but its embedding and vision encoder.
bool Placer::is_much_faster_and_fits(const Placement& other, const Placement& usual) const {
  constexpr double kLeastGain = 1.25;
  const int64_t context_pages = ceil_div(other.limits.max_model_len, kPageTokens);
  const auto load = [&](const Placement& placement, int seat) {
    return placement.footprint(seat).bytes_read(experts_, 1) / static_cast<double>(weights_[seat]);
  };
  double others_load = 0;
  double usual_load = 0;
  for (int seat = 0; seat < cluster_.size(); ++seat) {
    if (other.footprint(seat).bytes_with(context_pages) > processor_at(seat).memory) return false;
    others_load = std::max(others_load, load(other, seat));
    usual_load = std::max(usual_load, load(usual, seat));
  }
  return usual_load > kLeastGain * others_load;
}

Placement Placer::place_by_size(const Layout& layout, const Limits& limits,
                                std::span<const int64_t> layer_costs) const {
  const int64_t places = int64_t{layout.tp} * layout.pp;
  Placement placement = {layout, limits};
  std::map<std::vector<int64_t>, SharedReplica> known;
  for (int replica = 0; replica < layout.dp; ++replica) {
    const auto weights = std::span(weights_).subspan(replica * places, places);
    SharedReplica& divided = known[{weights.begin(), weights.end()}];
    if (divided == nullptr) {
      divided = fixed_ ? measure(*fixed_, limits) : divide(layout.tp, weights, limits, layer_costs);
    }
    placement.replicas.push_back(divided);
  }
  return placement;
}

Placer::SharedReplica Placer::divide(int tp, std::span<const int64_t> weights, const Limits& limits,
                                     std::span<const int64_t> layer_costs) const {
  Division division = {.has_whole_segments = limits.is_reproducible,
                       .deals_crops = limits.deals_crops,
                       .deals_experts = limits.deals_experts};
  std::vector<int64_t> capacities;
  for (auto first = weights.begin(); first != weights.end(); first += tp) {
    division.stages.push_back({.weights = {first, first + tp}});
    capacities.push_back(std::accumulate(first, first + tp, int64_t{0}));
  }
  const std::vector<Range> layers = balance_stages(layer_costs, capacities);
  for (size_t stage = 0; stage < layers.size(); ++stage) division.stages[stage].layers = layers[stage];
  return measure(std::move(division), limits);
}

Placer::SharedReplica Placer::measure(Division division, const Limits& limits) const {
  Replica replica = {std::move(division)};
  for (int place = 0; place < replica.division.ranks(); ++place) {
    replica.footprints.push_back(
        memory_.measure(replica.division.stage_of(place), replica.division.shard_of(place), limits));
  }
  return std::make_shared<const Replica>(std::move(replica));
}

Placer::SharedReplica Placer::squeeze(SharedReplica replica, int first_seat, const Limits& limits) const {
  constexpr int kRounds = 6;
  if (worst_shortage(*replica, first_seat).bytes <= 0) return replica;
  const int places = replica->division.ranks();
  std::vector<double> room(places);
  double spare = 0;
  for (int place = 0; place < places; ++place) {
    room[place] = static_cast<double>(std::max<int64_t>(processor_at(first_seat + place).memory, 1));
    spare += room[place] - static_cast<double>(replica->footprints[place].bytes_with(bounds_.least_pages));
  }
  std::vector<double> sizes = room;
  if (const std::optional<DraftFootprint>& draft = replica->footprints.front().draft) {
    sizes.front() = std::max(room.front() - static_cast<double>(draft->bytes_with(bounds_.least_pages)), 1.0);
  }
  if (spare < 0 || std::ranges::min(sizes) == std::ranges::max(sizes)) return replica;

  for (int round = 0; round < kRounds; ++round) {
    const SharedReplica tried = divide(replica->division.tp(), as_weights(sizes), limits, layer_bytes_);
    if (worst_shortage(*tried, first_seat).bytes <= 0) return tried;
    for (int place = 0; place < places; ++place) {
      const auto needed = static_cast<double>(tried->footprints[place].bytes_with(bounds_.least_pages));
      sizes[place] *= std::min(room[place] / needed, 1.0);
    }
  }
  return replica;
}

Shortage Placer::worst_shortage(const Replica& replica, int first_seat) const {
  Shortage worst = {.bytes = std::numeric_limits<int64_t>::min()};
  for (int place = 0; place < std::ssize(replica.footprints); ++place) {
    const int seat = first_seat + place;
    const int64_t bytes =
        replica.footprints[place].bytes_with(bounds_.least_pages) - processor_at(seat).memory;
    if (bytes > worst.bytes) worst = {seat, bytes};
  }
  return worst;
}

Shortage Placer::worst_shortage(const Placement& placement) const {
  const int places = placement.layout.tp * placement.layout.pp;
  Shortage worst = worst_shortage(*placement.replicas.front(), 0);
  for (int replica = 1; replica < placement.layout.dp; ++replica) {
    const Shortage shortage = worst_shortage(*placement.replicas[replica], replica * places);
    if (shortage.bytes > worst.bytes) worst = shortage;
  }
  return worst;
}

}  // namespace shoal
