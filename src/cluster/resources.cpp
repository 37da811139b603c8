#include "cluster/resources.h"

#include <fmt/format.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <vector>

#include "cluster/placement/cluster_spec.h"

namespace shoal {
namespace {

constexpr int64_t kKibibyte = 1024;

std::string first_word_of(const Path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

RankResources::Allowances tightest_of(std::vector<Allowance> all) {
  RankResources::Allowances tightest = {};
  std::ranges::sort(all, {}, &Allowance::amount);
  std::copy_n(all.begin(), std::min(all.size(), tightest.size()), tightest.begin());
  return tightest;
}

int count_cores(const std::bitset<1024>& cpus) {
  std::set<std::string> cores;
  for (size_t cpu = 0; cpu < cpus.size(); ++cpu) {
    if (!cpus[cpu]) continue;
    const std::string siblings =
        first_word_of(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return static_cast<int>(cores.size());
}

// The ranks of one machine, which divide evenly whatever several of them may use.
class Neighbours {
 public:
  Neighbours(std::span<const RankResources> ranks, int rank) : mine_(ranks[rank]) {
    for (const RankResources& other : ranks) {
      if (other.machine == mine_.machine) all_.push_back(&other);
    }
  }

  double count() const { return static_cast<double>(all_.size()); }
  double count_if(auto condition) const {
    return static_cast<double>(
        std::ranges::count_if(all_, [&](const RankResources* it) { return condition(*it); }));
  }

  double limit(double share, RankResources::Allowances RankResources::* limits) const {
    for (const Allowance& allowance : mine_.*limits) {
      if (allowance.group == 0) continue;
      const double members = count_if([&](const RankResources& other) {
        return std::ranges::count(other.*limits, allowance.group, &Allowance::group) > 0;
      });
      share = std::min(share, allowance.amount / members);
    }
    return share;
  }

 private:
  const RankResources& mine_;
  std::vector<const RankResources*> all_;
};

}  // namespace

std::string host_name() {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string cpu_name() {
  std::ifstream lines("/proc/cpuinfo");
  for (std::string line; std::getline(lines, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "a CPU";
}

uint64_t machine_id() {
  const std::string boot = first_word_of("/proc/sys/kernel/random/boot_id");
  return std::hash<std::string>()(boot.empty() ? host_name() : boot);
}

RankResources RankResources::of_this_process() {
  const CgroupLimits limits = CgroupLimits::read();
  RankResources mine = {.machine = machine_id(),
                        .available_bytes = read_field("/proc/meminfo", "MemAvailable:") * kKibibyte,
                        .memory_limits = tightest_of(limits.memory),
                        .cpu_limits = tightest_of(limits.cpus),
                        .machine_cpus = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN))};
  cpu_set_t mask = {};
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) {
    for (size_t cpu = 0; cpu < mine.cpus.size(); ++cpu) mine.cpus[cpu] = CPU_ISSET(cpu, &mask);
  }
  mine.cores = count_cores(mine.cpus);
  return mine;
}

double cpu_share(std::span<const RankResources> ranks, int rank) {
  const Neighbours neighbours(ranks, rank);
  double share = 0;
  for (size_t cpu = 0; cpu < ranks[rank].cpus.size(); ++cpu) {
    if (ranks[rank].cpus[cpu]) {
      share += 1 / neighbours.count_if([&](const RankResources& other) { return other.cpus[cpu]; });
    }
  }
  return neighbours.limit(share > 0 ? share : 1, &RankResources::cpu_limits);
}

int thread_share(std::span<const RankResources> ranks, int rank) {
  constexpr double kRoundingSlack = 1e-6;
  return std::max(static_cast<int>(cpu_share(ranks, rank) + kRoundingSlack), 1);
}

int64_t memory_share(std::span<const RankResources> ranks, int rank) {
  const Neighbours neighbours(ranks, rank);
  const int64_t available = ranks[rank].available_bytes;
  const double share = available > 0 ? static_cast<double>(available) / neighbours.count()
                                     : static_cast<double>(kUnlimitedMemory);
  return static_cast<int64_t>(neighbours.limit(share, &RankResources::memory_limits));
}

std::optional<AddressLimit> AddressLimit::of_this_process(int threads) {
  constexpr int64_t kHelperThreads = 24;
  constexpr int64_t kMostForRequests = int64_t{2} << 30;
  pthread_attr_t attributes;
  size_t stack_bytes = 0;
  pthread_getattr_default_np(&attributes);
  pthread_attr_getstacksize(&attributes, &stack_bytes);
  pthread_attr_destroy(&attributes);

  std::optional<AddressLimit> tightest;
  for (const auto& [resource, field, option] :
       {std::tuple{RLIMIT_AS, "VmSize:", 'v'}, {RLIMIT_DATA, "VmData:", 'd'}}) {
    rlimit allowed = {};
    if (getrlimit(resource, &allowed) != 0 || allowed.rlim_cur >= kUnlimitedMemory) continue;
    mallopt(M_ARENA_MAX, 1);  // or else each new thread would reserve 64 MiB
    const auto limit = static_cast<int64_t>(allowed.rlim_cur);
    const int64_t room =
        std::max<int64_t>(limit - (read_field("/proc/self/status", field) * kKibibyte) -
                              ((threads + kHelperThreads) * static_cast<int64_t>(stack_bytes)),
                          0);
    const int64_t usable = room - std::min(room / 2, kMostForRequests);
    if (!tightest || usable < tightest->usable) tightest = {limit, usable, option};
  }
  return tightest;
}

int count_users(std::span<const GpuState> gpus, const GpuState& gpu) {
  return static_cast<int>(std::ranges::count(gpus, gpu.uuid, &GpuState::uuid));
}

ProcessUsage ProcessUsage::now() {
  return {read_field("/proc/self/io", "read_bytes:"), read_field("/proc/self/status", "VmHWM:") * kKibibyte,
          read_field("/proc/self/status", "RssAnon:") * kKibibyte};
}

}  // namespace shoal
