#pragma once

#include <memory>

#include "layers/attention_pool.h"
#include "layers/crop_tower.h"
#include "models/molmo/config.h"
#include "weights/loading/loader.h"

namespace shoal::molmo {

// Vision encoder, pooling and projector are all split by heads and MLP width, like the decoder, unless crops
// are dealt.
struct VisionSpec {
  CropTowerSpec tower;
  TensorId padding_embedding = 0;
  AttentionPoolSpec pool;
  MlpSpec projector;
};

// These three under the names that Molmo2 has kept. The tower has its blocks up to the last that is tapped.
void add_blocks(const TableScope& image_vit, const EncoderConfig& encoder, CropTowerSpec& tower);
AttentionPoolSpec describe_pool(const TableScope& backbone, const HeadsSpec& heads, int64_t inputs,
                                int64_t outputs, Bias bias);
MlpSpec describe_projector(const TableScope& backbone, int64_t inputs, int64_t width, int64_t outputs,
                           Bias bias);

// Adds the vision tensors to `model`.
VisionSpec describe_vision(const Config& config, ModelDescription& model);

std::unique_ptr<ImageEncoder> load_vision(const Config& config, const VisionSpec& spec, Loader& loader);

}  // namespace shoal::molmo
