#pragma once

#include <cstdint>
#include <vector>

#include "image/patch_grid.h"

namespace shoal {

// A preprocessed image, as its family's image encoder takes it.
struct ImageInput {
  int64_t crop_count = 0;
  std::vector<float> patches;   // [crop][patch][value]
  std::vector<float> coverage;  // [crop][patch]: how much of the patch is image rather than padding
  PatchGrid grid;  // of a vision encoder that takes any size; or of the crops, if they are joined again
};

}  // namespace shoal
