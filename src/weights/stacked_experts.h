#pragma once

#include <string>
#include <vector>

#include "weights/checkpoint.h"

namespace shoal {

// A matrix of all of a layer's experts that a checkpoint may store as one tensor.
struct StackedExperts {
  std::string name;
  std::string prefix;                // of each expert's own tensors, before its number
  std::vector<std::string> modules;  // after its number; they share out its outputs
  Shape shape;                       // experts, outputs and inputs
  bool is_interleaved = false;       // these two as in StackPart
  bool is_transposed = false;
  bool may_be_transposed = false;  // with its scales, which only its shape tells
};

// If the checkpoint has the stack, it then lists a tensor for each expert and module, and so for the stack's
// bias and scales. Nothing after this need know how experts are stored.
void unstack(Checkpoint& checkpoint, const StackedExperts& stack);

}  // namespace shoal
