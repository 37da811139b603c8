#pragma once

#include "models/interface/family.h"

namespace shoal {

// InternVL3, as OpenGVLab publishes it and as transformers saves it: InternViT over square tiles, whose
// features a pixel shuffle and an MLP bring to a Qwen2 decoder.
Family internvl_family();

}  // namespace shoal
