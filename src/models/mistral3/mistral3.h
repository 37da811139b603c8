#pragma once

#include "models/interface/family.h"

namespace shoal {

// Mistral Small 3: Pixtral's vision encoder, which takes an image at about its own size, before a Mistral
// decoder.
Family mistral3_family();

}  // namespace shoal
