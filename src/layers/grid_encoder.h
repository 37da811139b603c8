#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "layers/image_encoder.h"
#include "layers/patch_merger.h"

namespace shoal {

// A vision encoder that takes an image at about its own size, and merges each square of patches into one
// feature. Patches get a rotary embedding of their row and column, and may get a resampled table of
// positions.
struct GridEncoderSpec {
  // A block's output that becomes the features for one DeepStack layer.
  struct Tap {
    int64_t block = 0;
    MergerSpec merger;
  };

  int64_t width = 0;
  int64_t outputs = 0;
  int64_t merge = 0;  // patches along a square's side
  int64_t max_patches = 0;
  RotarySpec rotary;
  LinearSpec patch_embedding;
  std::optional<TensorId> position_table;  // a square, row by row
  bool aligns_corners = false;             // of the table and the image; else their edges
  std::optional<NormSpec> input_norm;
  std::vector<VisionBlockSpec> blocks;
  // If positive, patches attend within windows of so many squares a side, except in the `global_blocks`.
  int64_t window = 0;
  std::vector<int64_t> global_blocks;
  MergerSpec merger;
  std::vector<Tap> taps;
};

std::unique_ptr<ImageEncoder> load_grid_encoder(const GridEncoderSpec& spec, Loader& loader);

}  // namespace shoal
