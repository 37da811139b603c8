#pragma once

#include <memory>
#include <vector>

#include "layers/image_encoder.h"
#include "models/molmo/config.h"
#include "weights/loading/loader.h"

namespace shoal::molmo {

// Vision encoder, pooling and projector are all split by heads and MLP width, like the decoder, unless crops
// are dealt.
struct VisionSpec {
  LinearSpec patch_embedding;
  TensorId class_embedding = 0;
  TensorId position_embedding = 0;
  NormSpec input_norm;
  std::vector<VisionBlockSpec> blocks;  // up to the last one that is tapped
  TensorId padding_embedding = 0;
  LinearSpec pooling_query;
  LinearSpec pooling_key_value;
  LinearSpec pooling_output;
  MlpSpec projector;
};

// Adds the vision tensors to `model`.
VisionSpec describe_vision(const Config& config, ModelDescription& model);

std::unique_ptr<ImageEncoder> load_vision(const Config& config, const VisionSpec& spec, Loader& loader);

}  // namespace shoal::molmo
