#pragma once

#include <memory>

#include "models/interface/family.h"

namespace shoal {

// Molmo 72B and 7B-D: a CLIP encoder over overlapping crops, whose features are added to a Qwen2-like
// decoder's input.
Family molmo_family();

namespace molmo {
Option<EngineOptions> max_crops_option();
}

}  // namespace shoal
