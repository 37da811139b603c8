#pragma once

#include "base/option.h"
#include "image/patches.h"
#include "image/resample.h"
#include "models/interface/model.h"

namespace shoal::smolvlm {

// Of tiles. It is empty if the image is shown only as a whole.
struct TileGrid {
  int64_t rows = 0;
  int64_t columns = 0;

  // With the overview of the whole image, which comes last.
  int64_t crop_count() const { return (rows * columns) + 1; }
};

// How an image is cut into the squares that the vision encoder takes.
struct Tiler {
  // From the processor's files and the options. `patches` has the encoder's geometry.
  static Tiler read(const ModelSource& source, const PatchFormat& patches);

  TileGrid grid_for(int64_t width, int64_t height) const;
  int64_t max_crops() const;
  ImageInput cut(const Image& image) const;

  int64_t patches_across() const { return tile_size / patches.size; }
  int64_t crop_patches() const { return patches_across() * patches_across(); }
  int64_t crop_tokens() const { return crop_patches() / (patches.merge * patches.merge); }

  PatchFormat patches;
  Filter filter = Filter::lanczos;
  int64_t longest_edge = 0;  // in pixels; every image is first scaled to this, up or down
  int64_t tile_size = 0;     // in pixels
  bool splits = true;
};

OptionTable<EngineOptions> tiling_options();

}  // namespace shoal::smolvlm
