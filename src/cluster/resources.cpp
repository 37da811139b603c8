#include "cluster/resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <map>
#include <numeric>
#include <string>

namespace shoal {
namespace {

// "<quota> <period>" in microseconds, or "max <period>".
double read_cpu_quota() {
  double quota = 0;
  double period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  return period > 0 ? quota / period : 0;
}

int64_t read_available_bytes() {
  std::ifstream memory("/proc/meminfo");
  for (std::string word; memory >> word;) {
    if (int64_t kibibytes = 0; word == "MemAvailable:" && memory >> kibibytes) return kibibytes * 1024;
  }
  return 0;
}

}  // namespace

RankResources RankResources::of_this_process() {
  RankResources mine = {.cpu_quota = read_cpu_quota(), .available_bytes = read_available_bytes()};
  gethostname(mine.host.data(), mine.host.size() - 1);
  cpu_set_t mask = {};
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) {
    for (size_t cpu = 0; cpu < mine.cpus.size(); ++cpu) mine.cpus[cpu] = CPU_ISSET(cpu, &mask);
  }
  return mine;
}

int thread_share(std::span<const RankResources> ranks, int rank) {
  const RankResources& mine = ranks[rank];
  const auto count_neighbours = [&](auto condition) {
    return static_cast<double>(std::ranges::count_if(
        ranks, [&](const RankResources& other) { return other.host == mine.host && condition(other); }));
  };
  double share = 0;
  for (size_t cpu = 0; cpu < mine.cpus.size(); ++cpu) {
    if (mine.cpus[cpu]) {
      share += 1 / count_neighbours([&](const RankResources& other) { return other.cpus[cpu]; });
    }
  }
  if (mine.cpu_quota > 0) {
    share = std::min(share, mine.cpu_quota / count_neighbours([](const RankResources&) { return true; }));
  }
  constexpr double kRoundingSlack = 1e-6;
  return std::max(static_cast<int>(share + kRoundingSlack), 1);
}

int local_rank(std::span<const RankResources> ranks, int rank) {
  return static_cast<int>(std::ranges::count(ranks.first(rank), ranks[rank].host, &RankResources::host));
}

Cluster describe_cluster(std::span<const RankResources> ranks) {
  std::map<std::string_view, int> ranks_on_host;
  for (const RankResources& rank : ranks) ++ranks_on_host[rank.host.data()];
  Cluster cluster = {.ranks = static_cast<int>(ranks.size()), .ranks_per_node = 0};
  for (const RankResources& rank : ranks) {
    const int neighbours = ranks_on_host[rank.host.data()];
    cluster.ranks_per_node = std::gcd(cluster.ranks_per_node, neighbours);
    const int64_t share = rank.available_bytes / neighbours;
    if (share > 0) cluster.memory_per_rank = std::min(cluster.memory_per_rank.value_or(share), share);
  }
  return cluster;
}

int count_users(std::span<const GpuState> gpus, const GpuState& gpu) {
  return static_cast<int>(std::ranges::count(gpus, gpu.uuid, &GpuState::uuid));
}

int64_t gpu_memory_per_rank(std::span<const GpuState> gpus, double utilization) {
  int64_t least = std::numeric_limits<int64_t>::max();
  for (const GpuState& gpu : gpus) {
    least = std::min(least, gpu.free_bytes / std::max(count_users(gpus, gpu), 1));
  }
  return static_cast<int64_t>(static_cast<double>(least) * utilization);
}

}  // namespace shoal
