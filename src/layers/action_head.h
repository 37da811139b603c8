#pragma once

#include <vector>

#include "layers/step.h"
#include "layers/workspace.h"

namespace shoal {

// One rank's shard of a policy's way from the decoder's plan to actions.
class ActionHead {
 public:
  virtual ~ActionHead() = default;

  // Collective over all stages. The last returns the actions, still normalized.
  virtual std::vector<float> act(Runtime& runtime, Communicator& pipeline,
                                 const ActionInput& input) const = 0;
};

}  // namespace shoal
