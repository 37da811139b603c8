#pragma once

#include <memory>

#include "models/interface/family.h"

namespace shoal {

// CogVLM-17B: a Llama decoder with a second set of matrices for an image's tokens, and an EVA2-CLIP encoder.
Family cogvlm_family();

}  // namespace shoal
