#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cluster/hardware.h"
#include "engine/coordinator.h"
#include "engine/frontend.h"
#include "engine/worker.h"
#include "shoal/options.h"

namespace shoal {

// A model on all ranks of a job. Both steps are collective, and fail on every rank alike.
class Session {
 public:
  // Opens and checks the checkpoint and makes the plan. This is quick: no weight is read.
  Session(Job& job, const EngineOptions& options);

  // On rank 0 only. Requests can be prepared, and found bad, before the load.
  const Frontend& frontend() const { return *frontend_; }
  const Plan& plan() const { return plan_; }
  // What the rank's GPU gave out, to anyone, from the start until `run` had served its last step.
  int64_t used_gpu_bytes() const { return used_gpu_bytes_; }

  // Loads the weights and serves steps until `drive` returns, which rank 0 runs on a thread of its own.
  void run(const std::function<void(Coordinator&)>& drive);

 private:
  int64_t measure_gpu_use() const;
  void log_start(const Device& device) const;
  RankGroups connect_groups();
  std::unique_ptr<Worker> load(Device& device, const RankGroups& groups);
  // For a failure that the other ranks cannot be told of.
  [[noreturn]] void abort(const std::exception& error);

  Job& job_;
  EngineOptions options_;
  Hardware hardware_;
  int64_t free_gpu_bytes_ = 0;  // at the start
  int64_t used_gpu_bytes_ = 0;
  std::unique_ptr<const Checkpoint> checkpoint_;
  std::unique_ptr<const Model> model_;
  std::vector<Storage> storage_;
  Plan plan_;
  std::unique_ptr<const Frontend> frontend_;
};

}  // namespace shoal
