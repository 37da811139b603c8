#include "cluster/hardware.h"

#include <cstdlib>

#include "backend/cuda_library.h"
#include "cluster/resources.h"
#include "core/log.h"

namespace shoal {
namespace {

// NCCL refuses two ranks on one GPU, unless it takes them for ranks of different hosts.
void pose_as_own_host(int rank, bool is_job_on_one_host) {
  const auto set_default = [](const char* name, const std::string& value) {
    setenv(name, value.c_str(), /*overwrite=*/0);
  };
  set_default("NCCL_HOSTID", fmt::format("shoal-rank-{}", rank));
  set_default("NCCL_NET", "Socket");
  set_default("NCCL_P2P_DISABLE", "1");
  set_default("NCCL_SHM_DISABLE", "1");
  if (is_job_on_one_host) set_default("NCCL_SOCKET_IFNAME", "lo");
}

// Such as "2 ranks share the GPU of rank 0", or nothing.
std::optional<std::string> find_sharing(const std::vector<GpuState>& gpus) {
  for (size_t rank = 0; rank < gpus.size(); ++rank) {
    const int users = count_users(gpus, gpus[rank]);
    if (users > 1) return fmt::format("{} ranks share the GPU of rank {}", users, rank);
  }
  return std::nullopt;
}

}  // namespace

Hardware Hardware::choose(Job& job, const EngineOptions& options) {
  const std::vector<RankResources> resources = job.all_gather(RankResources::of_this_process());
  Hardware hardware = {.backend = open_cpu_backend(),
                       .cluster = describe_cluster(resources),
                       .threads = options.threads.value_or(thread_share(resources, job.rank()))};
  if (options.device == DeviceChoice::cpu) return hardware;

  const bool needs_gpus = options.device == DeviceChoice::cuda;
  std::unique_ptr<GpuBackend> gpu;
  if (const auto problem = job.attempt([&] { gpu = open_cuda_backend(local_rank(resources, job.rank())); })) {
    if (needs_gpus) {
      job.on_rank_zero([&] { fail("--device cuda finds no GPU: {}; --device cpu needs none", *problem); });
    }
    hardware.why_no_gpu = *problem;
    return hardware;
  }
  const std::vector<GpuState> gpus = job.all_gather(gpu->state());
  if (const std::optional<std::string> sharing = find_sharing(gpus)) {
    if (!needs_gpus) {
      hardware.why_no_gpu = *sharing + "; start one rank per GPU";
      return hardware;
    }
    if (job.rank() == 0) log_warning("{}, which is very slow; start one rank per GPU", *sharing);
    pose_as_own_host(job.rank(), hardware.cluster.ranks_per_node == job.size());
  }
  hardware.cluster.has_gpus = true;
  hardware.cluster.memory_per_rank = gpu_memory_per_rank(gpus, options.gpu_memory_utilization);
  hardware.gpu = gpu.get();
  hardware.backend = std::move(gpu);
  return hardware;
}

}  // namespace shoal
