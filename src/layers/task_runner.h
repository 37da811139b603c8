#pragma once

#include <vector>

#include "layers/step.h"
#include "layers/workspace.h"

namespace shoal {

// One rank's shard of the work that a family runs beside its decoder, such as a policy's action head.
class TaskRunner {
 public:
  virtual ~TaskRunner() = default;

  // Collective over all stages. The last returns the outputs.
  virtual std::vector<float> run(Runtime& runtime, Communicator& pipeline, const FamilyTask& task) const = 0;
  // For the dry run that sizes the workspace.
  virtual FamilyTask largest_task() const = 0;
};

}  // namespace shoal
