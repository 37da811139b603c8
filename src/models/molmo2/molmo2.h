#pragma once

#include "models/interface/family.h"

namespace shoal {

// Molmo2: a SigLIP encoder over overlapping crops, before a decoder like Qwen3's or OLMo 3's. The tokens of
// all of a prompt's images see each other in both directions.
Family molmo2_family();

}  // namespace shoal
