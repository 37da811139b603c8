#pragma once

#include <memory>
#include <vector>

#include "layers/image_encoder.h"
#include "layers/specs.h"
#include "models/smolvlm/tiles.h"

namespace shoal::smolvlm {

struct VisionSpec {
  Tiler tiler;
  LinearSpec patch_embedding;
  TensorId position_table = 0;  // a tile's patches, row by row
  std::vector<VisionBlockSpec> blocks;
  NormSpec output_norm;
  LinearSpec connector;
};

// Adds the vision tensors to `model`.
VisionSpec describe_vision(const ModelSource& source, const std::string& prefix, ModelDescription& model);

// `spec` must outlive the result.
std::unique_ptr<ImageEncoder> load_vision(const VisionSpec& spec, Loader& loader);

}  // namespace shoal::smolvlm
