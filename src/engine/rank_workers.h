#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/channel.h"
#include "engine/worker.h"

namespace shoal {

// The models on one rank, and the loop that hands each its steps.
class RankWorkers {
 public:
  // `draft` is null unless the rank holds its replica's draft model.
  RankWorkers(Device& device, std::unique_ptr<Worker> target, std::unique_ptr<Worker> draft);

  // The target model's comes first.
  std::vector<Worker*> all() const;
  // Returns when the coordinator closes the channel.
  void serve(Channel& channel, WorkClock& clock, const std::function<void()>& after_step);

 private:
  Device& device_;
  std::unique_ptr<Worker> target_;
  std::unique_ptr<Worker> draft_;
};

}  // namespace shoal
