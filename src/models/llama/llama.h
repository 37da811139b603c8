#pragma once

#include <memory>

#include "engine/model.h"

namespace shoal {

// Llama, Mistral, Qwen2 and Qwen3: one decoder, with different defaults, biases, windows and norms.
std::unique_ptr<Model> describe_llama(const ModelSource& source);

}  // namespace shoal
