#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <span>

#include "backend/backend.h"
#include "plan/plan.h"

namespace shoal {

// What one rank sees of its machine. Plain bytes, so that ranks can exchange it.
struct RankResources {
  static RankResources of_this_process();

  std::array<char, 72> host = {};
  std::bitset<1024> cpus;       // the affinity mask
  double cpu_quota = 0;         // in CPUs, if a container limits the node's ranks together; else 0
  int64_t available_bytes = 0;  // on the node; 0 if unknown
};

// A rank's fair number of threads: each CPU of its mask counts in part if other ranks may use it too.
int thread_share(std::span<const RankResources> ranks, int rank);

// The rank's number among those of its node.
int local_rank(std::span<const RankResources> ranks, int rank);

// With each node's memory divided among its ranks, and the poorest rank deciding.
Cluster describe_cluster(std::span<const RankResources> ranks);

// How many ranks use the same GPU as `gpu`.
int count_users(std::span<const GpuState> gpus, const GpuState& gpu);
// The same part of each rank's GPU, divided among its users, with the poorest rank deciding.
int64_t gpu_memory_per_rank(std::span<const GpuState> gpus, double utilization);

}  // namespace shoal
