#include "cluster/hardware.h"

#include "base/log.h"
#include "cluster/agreement.h"
#include "cluster/backends/cuda_library.h"
#include "cluster/launch_environment.h"
#include "cluster/rank_names.h"

namespace shoal {
namespace {

// The rank's number among those of its node.
int local_rank(const Job& job) {
  int earlier = 0;
  for (int rank = 0; rank < job.rank(); ++rank) {
    earlier += job.host_of(rank) == job.host_of(job.rank()) ? 1 : 0;
  }
  return earlier;
}

// Such as "2 ranks share the GPU of rank 0", or nothing.
std::optional<std::string> find_sharing(const std::vector<GpuState>& gpus) {
  for (size_t rank = 0; rank < gpus.size(); ++rank) {
    const int users = count_users(gpus, gpus[rank]);
    if (users > 1) return fmt::format("{} ranks share the GPU of rank {}", users, rank);
  }
  return std::nullopt;
}

// Collective. Leaves `hardware` on CPUs if the choice is open and the GPUs will not do.
void try_gpus(Job& job, bool needs_gpus, Hardware& hardware) {
  std::unique_ptr<GpuBackend> gpu;
  if (const auto problem = job.attempt([&] { gpu = open_cuda_backend(local_rank(job)); })) {
    if (needs_gpus) {
      job.on_rank_zero([&] { fail("--device cuda finds no GPU: {}; --device cpu needs none", *problem); });
    }
    hardware.why_no_gpu = *problem;
    return;
  }
  std::vector<GpuState> gpus = job.all_gather(gpu->state());
  if (const std::optional<std::string> sharing = find_sharing(gpus)) {
    if (!needs_gpus) {
      hardware.why_no_gpu = *sharing + "; start one rank per GPU";
      hardware.has_passed_over_gpus = true;
      return;
    }
    if (job.rank() == 0) log_warning("{}, which is very slow; start one rank per GPU", *sharing);
    bool is_one_host = true;
    for (int rank = 1; rank < job.size(); ++rank) {
      is_one_host = is_one_host && job.host_of(rank) == job.host_of(0);
    }
    pose_as_own_host(job.rank(), is_one_host);
  }
  hardware.gpus = std::move(gpus);
  hardware.gpu = gpu.get();
  hardware.backend = std::move(gpu);
}

Processor own_processor(const Hardware& hardware, int rank, double gpu_memory_utilization) {
  if (hardware.gpu == nullptr) {
    Processor cpus = Processor::cpu(std::min<double>(cpu_share(hardware.resources, rank), hardware.threads));
    cpus.memory = memory_share(hardware.resources, rank);
    if (const auto limit = AddressLimit::of_this_process(hardware.threads);
        limit && limit->usable < cpus.memory) {
      cpus.memory = limit->usable;
      cpus.ulimit_bytes = limit->limit;
      cpus.ulimit_option = limit->option;
    }
    return cpus;
  }
  const GpuState& state = hardware.gpus[rank];
  const int users = count_users(hardware.gpus, state);
  Processor gpu = Processor::gpu(state.total_bytes / users);
  gpu.memory = usable_part(state.free_bytes / users, gpu_memory_utilization);
  return gpu;
}

}  // namespace

void Hardware::log_choice() const {
  if (!why_no_gpu.empty()) {
    log_line(has_passed_over_gpus ? LogLevel::warning : LogLevel::info,
             "--device auto chose CPUs: " + why_no_gpu);
  }
}

void Hardware::warn_of_pinning() const {
  std::vector<RankOnHost> pinned;
  for (int rank = 0; rank < cluster.size(); ++rank) {
    if (resources[rank].is_pinned_to_one_core()) pinned.push_back({rank, cluster.node_of(rank)});
  }
  if (!pinned.empty()) log_warning("{}: {}", name_ranks(pinned), kPinningAdvice);
}

Hardware Hardware::choose(Job& job, const EngineOptions& options) {
  Hardware hardware = {.backend = open_cpu_backend(),
                       .resources = job.all_gather(RankResources::of_this_process())};
  hardware.threads = options.threads.value_or(thread_share(hardware.resources, job.rank()));
  // One rank that went its own way here would leave the others in a collective.
  require_agreement(job, {{"--device", std::to_string(static_cast<int>(options.device))}}, kSameFlagsFix);
  if (options.device != DeviceChoice::cpu) try_gpus(job, options.device == DeviceChoice::cuda, hardware);

  ClusterSpec& cluster = hardware.cluster = ClusterSpec::of_kind(hardware.gpu != nullptr);
  cluster.ranks = job.all_gather(own_processor(hardware, job.rank(), options.gpu_memory_utilization));
  for (int rank = 0; rank < job.size(); ++rank) {
    cluster.ranks[rank].node = cluster.node_named(job.host_of(rank));
  }
  return hardware;
}

}  // namespace shoal
