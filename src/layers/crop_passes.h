#pragma once

#include <functional>

#include "layers/workspace.h"

namespace shoal {

// How the crops of an image go through an encoder that takes each on its own.
struct CropPasses {
  // Collective. Calls encode(crops, their features) for runs of as many crops as a pass holds. `features` has
  // an equal run of rows for each crop, and ends up whole on every rank.
  void run(Runtime& runtime, int64_t crop_count, Tensor features,
           const std::function<void(Range, Tensor)>& encode) const;

  int64_t crop_rows = 0;  // in the encoder
  bool is_dealt = false;  // see Shard::deals_crops
};

}  // namespace shoal
