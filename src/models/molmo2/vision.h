#pragma once

#include <memory>

#include "models/molmo/vision.h"
#include "models/molmo2/crops.h"

namespace shoal::molmo2 {

struct VisionSpec {
  Cropper cropper;
  CropTowerSpec tower;
  AttentionPoolSpec pool;
  MlpSpec projector;
};

// Adds its tensors to `model`, under their published names.
VisionSpec describe_vision(const ModelSource& source, ModelDescription& model);

std::unique_ptr<ImageEncoder> load_vision(const VisionSpec& spec, Loader& loader);

}  // namespace shoal::molmo2
