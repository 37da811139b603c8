#pragma once

#include <memory>

#include "models/interface/family.h"

namespace shoal {

// Llama, Mistral, Qwen2 and Qwen3: one decoder, with different defaults, biases, windows and norms.
Family llama_family();

struct LlamaDecoder {
  ModelDescription description;
  DecoderSpec decoder;
};

// For models that are built on one. `type` is one of the family's, and `prefix` precedes all names but
// lm_head.
LlamaDecoder describe_llama_decoder(const ModelSource& source, const JsonObject& config,
                                    const std::string& type, const std::string& prefix, bool may_tie);

}  // namespace shoal
