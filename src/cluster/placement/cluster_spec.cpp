#include "cluster/placement/cluster_spec.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/range.h"

namespace shoal {

// About right from a 24 GB desktop card to an H100, at 70% of their nominal bandwidth.
Processor Processor::gpu(int64_t card_bytes) {
  constexpr double kLargestGibibytes = 141;
  constexpr double kUsualGibibytes = 80;
  const double gibibytes = card_bytes == kUnlimitedMemory
                               ? kUsualGibibytes
                               : std::min(static_cast<double>(card_bytes) * 0x1p-30, kLargestGibibytes);
  return {.bytes_per_second = 28e9 * gibibytes, .operations_per_second = 5e12 * gibibytes};
}

// A few cores exhaust a socket's memory channels.
Processor Processor::cpu(double cores) {
  return {.bytes_per_second = std::min(12e9 * cores, 150e9), .operations_per_second = 100e9 * cores};
}

// Inside a node PCIe or shared memory, and between nodes 25 Gbit/s Ethernet.
ClusterSpec ClusterSpec::of_kind(bool has_gpus) {
  return {.has_gpus = has_gpus,
          .inside_node = has_gpus ? LinkSpeed{4e-6, 20e9} : LinkSpeed{1e-6, 8e9},
          .between_nodes = {30e-6, 3e9}};
}

ClusterSpec ClusterSpec::uniform(bool has_gpus, int ranks, int nodes, int64_t memory, double utilization) {
  ClusterSpec cluster = of_kind(has_gpus);
  Processor processor = has_gpus ? Processor::gpu(memory) : Processor::cpu(kAssumedCores);
  processor.memory = usable_part(memory, utilization);
  for (; processor.node < nodes; ++processor.node) {
    cluster.nodes.push_back(fmt::format("node{}", processor.node + 1));
    cluster.ranks.insert(cluster.ranks.end(), deal(ranks, nodes, processor.node).size(), processor);
  }
  return cluster;
}

int ClusterSpec::node_named(const std::string& name) {
  const auto number = static_cast<int>(std::ranges::find(nodes, name) - nodes.begin());
  if (number == std::ssize(nodes)) nodes.push_back(name);
  return number;
}

int64_t usable_part(int64_t bytes, double utilization) {
  return bytes == kUnlimitedMemory ? bytes : std::llround(static_cast<double>(bytes) * utilization);
}

}  // namespace shoal
