#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cluster/job.h"
#include "engine/coordinator.h"
#include "engine/frontend.h"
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

  // Loads the weights and serves steps until `drive` returns, which rank 0 runs on a thread of its own.
  void run(const std::function<void(Coordinator&)>& drive);

 private:
  void log_start(const Device& device) const;

  Job& job_;
  EngineOptions options_;
  int threads_ = 1;
  std::unique_ptr<const Checkpoint> checkpoint_;
  std::unique_ptr<const Model> model_;
  std::vector<Storage> storage_;
  Plan plan_;
  std::unique_ptr<const Frontend> frontend_;
};

}  // namespace shoal
