#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shoal {

inline constexpr int kMaxRanks = 1 << 16;
inline constexpr int64_t kUnlimitedMemory = int64_t{1} << 62;
inline constexpr double kAssumedCores = 16;  // of a CPU rank that is only described

// The steps at which arithmetic speeds are measured.
inline constexpr int64_t kBatchRows = 16;
constexpr int64_t long_step_rows(bool has_gpus) { return has_gpus ? 1024 : 128; }

// One rank's GPU, or its CPUs.
struct Processor {
  // With the speeds that are assumed where none are given. A GPU's follow from its size.
  static Processor gpu(int64_t card_bytes);
  static Processor cpu(double cores);

  int node = 0;
  int64_t memory = kUnlimitedMemory;       // usable bytes
  double bytes_per_second = 0;             // reading its own memory
  double operations_per_second = 0;        // in a long prompt
  double batch_operations_per_second = 0;  // in a step of kBatchRows; 0 if unknown
  int64_t ulimit_bytes = 0;                // if that is what limits `memory`
  char ulimit_option = 'v';
};

struct LinkSpeed {
  double latency_seconds = 0;
  double bytes_per_second = 0;
  bool is_measured = false;
};

// What a model is placed on.
struct ClusterSpec {
  // No ranks yet, and the assumed links.
  static ClusterSpec of_kind(bool has_gpus);
  // Ranks of one kind, dealt to `nodes` nodes in runs. It uses the given part of each one's `memory`.
  static ClusterSpec uniform(bool has_gpus, int ranks, int nodes, int64_t memory, double utilization);

  int size() const { return static_cast<int>(ranks.size()); }
  // Finds or adds a node, and returns its number.
  int node_named(const std::string& name);
  const std::string& node_of(int rank) const { return nodes[ranks[rank].node]; }

  bool has_gpus = false;
  LinkSpeed inside_node;
  LinkSpeed between_nodes;
  std::vector<std::string> nodes;  // in the order of their first ranks
  std::vector<Processor> ranks;
};

// `utilization` of `bytes`, which may be unlimited.
int64_t usable_part(int64_t bytes, double utilization);

}  // namespace shoal
