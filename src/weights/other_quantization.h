#pragma once

#include "weights/checkpoint.h"

namespace shoal {

// These throw for GPTQ, AWQ, LLM.int8 and the like, by the configuration. A checkpoint's tensors tell too.
void refuse_other_quantization(const JsonObject& config);
void refuse_other_quantization(const Checkpoint& checkpoint);

}  // namespace shoal
