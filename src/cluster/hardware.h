#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cluster/backends/backend.h"
#include "cluster/job.h"
#include "cluster/placement/cluster_spec.h"
#include "cluster/resources.h"
#include "shoal/options.h"

namespace shoal {

inline constexpr const char* kPinningAdvice =
    "pinned to one core, which all of a rank's threads share; use shoal-run, or give mpirun --bind-to none "
    "or srun --cpus-per-task";

// What a job runs on.
struct Hardware {
  // Collective. All ranks get the same kind, and fail alike.
  static Hardware choose(Job& job, const EngineOptions& options);

  // Says why the choice fell on CPUs, if it was left open.
  void log_choice() const;
  void warn_of_pinning() const;

  std::unique_ptr<Backend> backend;
  GpuBackend* gpu = nullptr;  // `backend`, if it is a GPU
  int threads = 1;
  ClusterSpec cluster;
  std::vector<RankResources> resources;  // by rank
  std::vector<GpuState> gpus;            // by rank, if the job runs on them
  std::string why_no_gpu;
  bool has_passed_over_gpus = false;
};

}  // namespace shoal
