#pragma once

#include "models/interface/family.h"
#include "models/shared/standard_decoder.h"

namespace shoal {

// Llama, Mistral, Qwen2 and Qwen3: one decoder, with different defaults, biases, windows and norms.
Family llama_family();

// For models that are built on one. `type` is one of the family's.
Dialect llama_dialect(const std::string& type, const JsonObject& config);

}  // namespace shoal
