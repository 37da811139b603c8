#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"
#include "cluster/job.h"
#include "plan/plan.h"

namespace shoal {

// What a job runs on.
struct Hardware {
  // Collective. All ranks get the same kind, and fail alike.
  static Hardware choose(Job& job, const EngineOptions& options);

  std::unique_ptr<Backend> backend;
  const GpuBackend* gpu = nullptr;  // `backend`, if it is a GPU
  Cluster cluster;
  int threads = 1;
  std::string why_no_gpu;  // if the choice was left open and fell on CPUs
};

}  // namespace shoal
