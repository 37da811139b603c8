#include "cluster/hardware.h"

#include <algorithm>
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

void take_gpus(Job& job, std::unique_ptr<GpuBackend> gpu, double utilization, Hardware& hardware) {
  const std::vector<GpuState> gpus = job.all_gather(gpu->state());
  hardware.cluster.has_gpus = true;
  hardware.cluster.memory_per_rank = gpu_memory_per_rank(gpus, utilization);
  hardware.gpu = gpu.get();
  hardware.backend = std::move(gpu);

  const auto shared = std::ranges::find_if(gpus, [&](const GpuState& one) { return count_users(gpus, one) > 1; });
  if (shared == gpus.end()) return;
  pose_as_own_host(job.rank(), hardware.cluster.ranks_per_node == job.size());
  if (job.rank() == 0) {
    log_warning("{} ranks share the GPU of rank {}, which is very slow; start one rank per GPU",
                count_users(gpus, *shared), shared - gpus.begin());
  }
}

}  // namespace

Hardware Hardware::choose(Job& job, const EngineOptions& options) {
  const std::vector<RankResources> resources = job.all_gather(RankResources::of_this_process());
  Hardware hardware = {.backend = open_cpu_backend(),
                       .cluster = describe_cluster(resources),
                       .threads = options.threads.value_or(thread_share(resources, job.rank()))};
  if (options.device == DeviceChoice::cpu) return hardware;

  std::unique_ptr<GpuBackend> gpu;
  const std::optional<std::string> problem =
      job.attempt([&] { gpu = open_cuda_backend(local_rank(resources, job.rank())); });
  if (!problem) {
    take_gpus(job, std::move(gpu), options.gpu_memory_utilization, hardware);
  } else if (options.device == DeviceChoice::cuda) {
    job.on_rank_zero([&] { fail("--device cuda finds no GPU: {}; --device cpu needs none", *problem); });
  } else {
    hardware.why_no_gpu = *problem;
  }
  return hardware;
}

}  // namespace shoal
