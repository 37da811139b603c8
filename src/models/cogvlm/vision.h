#pragma once

#include <memory>
#include <vector>

#include "base/json.h"
#include "image/patches.h"
#include "layers/image_encoder.h"
#include "layers/specs.h"

namespace shoal::cogvlm {

struct VisionSpec {
  int64_t image_size = 0;  // every image is squeezed into this square
  PatchFormat patches;
  LinearSpec patch_embedding;
  TensorId class_embedding = 0;
  TensorId position_embedding = 0;
  std::vector<VisionBlockSpec> blocks;
  LinearSpec widening;  // to the decoder's width
  NormSpec widened_norm;
  MlpSpec projector;
  TensorId image_start = 0;
  TensorId image_end = 0;

  int64_t patch_count() const { return (image_size / patches.size) * (image_size / patches.size); }
  // The patches', between the start and the end.
  int64_t feature_count() const { return patch_count() + 2; }
};

// Adds the vision tensors to `model`.
VisionSpec describe_vision(const JsonObject& config, ModelDescription& model);
std::unique_ptr<ImageEncoder> load_vision(const VisionSpec& spec, Loader& loader);

}  // namespace shoal::cogvlm
