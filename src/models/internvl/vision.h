#pragma once

#include "layers/tile_encoder.h"
#include "models/internvl/tiles.h"

namespace shoal::internvl {

// Adds its tensors to `model`.
TileEncoderSpec describe_encoder(const ModelSource& source, const Tiling& tiling, ModelDescription& model);

}  // namespace shoal::internvl
