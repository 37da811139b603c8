#pragma once

#include <memory>
#include <vector>

#include "layers/image_encoder.h"
#include "layers/specs.h"

namespace shoal {

// A vision encoder that takes an image at about its own size, and merges each square of patches into one
// feature. Patches get a resampled table of positions, and a rotary embedding of their row and column.
struct GridEncoderSpec {
  int64_t width = 0;
  int64_t merge = 0;  // patches along a square's side
  int64_t max_patches = 0;
  double rope_theta = 0;
  LinearSpec patch_embedding;
  TensorId position_table = 0;  // a square, row by row
  bool aligns_corners = false;  // of the table and the image; else their edges
  std::vector<VisionBlockSpec> blocks;
  std::vector<NormSpec> output_norms;  // one after the other
  MlpSpec merger;
};

std::unique_ptr<ImageEncoder> load_grid_encoder(const GridEncoderSpec& spec, Loader& loader);

}  // namespace shoal
