#pragma once

#include "models/molmo2/crops.h"
#include "models/shared/vision_language_model.h"

namespace shoal::molmo2 {

// All but `load_encoder`. It also sets the longest bidirectional block of `model`.
VisionParts describe_prompts(const ModelSource& source, const Cropper& cropper, ModelDescription& model);

}  // namespace shoal::molmo2
