#pragma once

#include <memory>

#include "engine/model.h"

namespace shoal {

// CogVLM-17B: a Llama decoder with a second set of matrices for an image's tokens, and an EVA2-CLIP encoder.
std::unique_ptr<Model> describe_cogvlm(const ModelSource& source);

}  // namespace shoal
