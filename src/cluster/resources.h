#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "cluster/backends/backend.h"
#include "cluster/cgroups.h"

namespace shoal {

std::string host_name();
// As its maker names it, or "a CPU".
std::string cpu_name();
// Equal for processes under one running kernel, whatever their containers and host names.
uint64_t machine_id();

// What one rank sees of its machine. Plain bytes, so that ranks can exchange it.
struct RankResources {
  // The tightest few. A slot whose group is 0 is unused.
  using Allowances = std::array<Allowance, 4>;

  static RankResources of_this_process();

  uint64_t machine = 0;
  std::bitset<1024> cpus;       // the affinity mask
  int64_t available_bytes = 0;  // on the machine; 0 if unknown
  Allowances memory_limits = {};
  Allowances cpu_limits = {};
  int cores = 0;  // that the mask touches
  int machine_cpus = 0;

  bool is_pinned_to_one_core() const { return cores == 1 && std::cmp_less(cpus.count(), machine_cpus); }
};

// A rank's fair number of CPUs: each of its mask counts in part if other ranks may use it too.
double cpu_share(std::span<const RankResources> ranks, int rank);
// That, rounded down, and at least one.
int thread_share(std::span<const RankResources> ranks, int rank);
// Its even part of the machine's free memory, or of a control group's if that is less.
int64_t memory_share(std::span<const RankResources> ranks, int rank);

// What this process may still map under `ulimit -v` and `-d`, less room for its threads and for requests.
struct AddressLimit {
  // Absent if there is none.
  static std::optional<AddressLimit> of_this_process(int threads);

  int64_t limit = 0;
  int64_t usable = 0;
  char option = 'v';  // of `ulimit`
};

// How many ranks use the same GPU as `gpu`.
int count_users(std::span<const GpuState> gpus, const GpuState& gpu);

// What this process has used so far.
struct ProcessUsage {
  static ProcessUsage now();

  int64_t disk_bytes = 0;  // read from storage, rather than found in the page cache
  int64_t peak_resident_bytes = 0;
  int64_t anonymous_bytes = 0;  // resident, and no file's pages
};

}  // namespace shoal
