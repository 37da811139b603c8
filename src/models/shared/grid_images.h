#pragma once

#include <cstdint>

#include "image/patches.h"
#include "image/resample.h"
#include "models/interface/model.h"

namespace shoal {

// How a vision encoder that takes any size gets its images: resized to whole squares of patches, within an
// area.
struct GridImages {
  PatchFormat patches;
  int64_t min_pixels = 0;
  int64_t max_pixels = 0;
  Resizer resizer = Resizer::pillow;
  Filter filter = Filter::bicubic;
  bool widens_slivers = false;  // a side shorter than a square is first scaled up to one

  // With what the folder's processor files and the options say.
  GridImages as_configured(const Path& folder, const EngineOptions& options) const;

  // A limit that is left out gives way to the other.
  GridImages within(std::optional<int64_t> least_pixels, std::optional<int64_t> most_pixels) const;
  // Throws for an image over 200 times as long as it is wide.
  PatchGrid grid_for(int64_t width, int64_t height) const;
  // Of any image that a context of this many tokens can hold.
  int64_t max_patches(int64_t context) const;
  ImageInput preprocess(const Image& image) const;
};

// From a vision_config, with pixels from -1 to 1.
PatchFormat read_patch_format(const JsonObject& vision, int64_t usual_size);

}  // namespace shoal
