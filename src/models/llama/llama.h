#pragma once

#include "models/interface/family.h"
#include "models/shared/standard_decoder.h"

namespace shoal {

// Llama, Mistral, Qwen2 and Qwen3: one decoder, with different defaults, biases, windows and norms.
Family llama_family();

// For models that are built on one. `type` is one of the family's.
Dialect llama_dialect(const std::string& type, const JsonObject& config);
// The same for a vision-language model's text configuration, which names its own type or else is a
// `usual_type`.
Dialect nested_llama_dialect(const JsonObject& text, const std::string& usual_type);

}  // namespace shoal
