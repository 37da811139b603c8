#pragma once

#include <memory>

#include "models/model.h"

namespace shoal {

// CogVLM-17B: a Llama decoder with a second set of matrices for a picture's tokens, and an EVA2-CLIP tower.
std::unique_ptr<Model> describe_cogvlm(const ModelSource& source);

}  // namespace shoal
