#pragma once

#include "models/interface/family.h"
#include "models/shared/standard_decoder.h"

namespace shoal {

// Gemma 3: four norms a layer, and local and global layers with a rotary base each. An image is one square
// for a SigLIP encoder, and its tokens see each other in both directions.
Family gemma3_family();

namespace gemma3 {

inline constexpr float kNormOffset = 1;  // every RMS norm's weight is stored less one

TextDecoder describe_text(const ModelSource& source, const JsonObject& config, const std::string& prefix);

}  // namespace gemma3

}  // namespace shoal
