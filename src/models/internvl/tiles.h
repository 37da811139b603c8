#pragma once

#include "base/option.h"
#include "image/patches.h"
#include "image/resample.h"
#include "models/interface/model.h"

namespace shoal::internvl {

// OpenGVLab's own checkpoints name most settings and tensors otherwise than transformers does.
inline bool is_original(const JsonObject& config) {
  return config.required<std::string>("model_type") == "internvl_chat";
}

// An image is stretched to the grid of tiles that is nearest to its shape.
struct Tiling {
  static Tiling read(const ModelSource& source, const JsonObject& vision);

  // Of tiles.
  PatchGrid grid_for(int64_t width, int64_t height) const;
  // With the thumbnail of the whole image, which comes last.
  int64_t crop_count(int64_t tiles) const { return tiles + (has_thumbnail && tiles > 1 ? 1 : 0); }
  ImageInput cut(const Image& image) const;
  // Of a tile's patches.
  PatchGrid patch_grid() const { return {side / patches.size, side / patches.size, patches.merge}; }

  int64_t side = 0;  // of a tile, in pixels
  PatchFormat patches;
  Filter filter = Filter::bicubic;
  Resizer resizer = Resizer::torchvision;
  int64_t min_tiles = 1;
  int64_t max_tiles = 1;
  bool has_thumbnail = true;
};

Option<EngineOptions> max_tiles_option();

}  // namespace shoal::internvl
