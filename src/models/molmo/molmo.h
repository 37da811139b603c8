#pragma once

#include <memory>

#include "engine/model.h"

namespace shoal {

// Molmo 72B and 7B-D: a CLIP encoder over overlapping crops, whose features are added to a Qwen2-like
// decoder's input.
std::unique_ptr<Model> describe_molmo(const ModelSource& source);

}  // namespace shoal
