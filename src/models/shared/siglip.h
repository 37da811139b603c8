#pragma once

#include "layers/crop_tower.h"
#include "models/shared/config_keys.h"

// transformers' SigLIP encoder, whose configuration is `vision`.

namespace shoal {

VisionBlockSpec siglip_block(const TableScope& layer, const JsonObject& vision, const HeadsSpec& heads,
                             const Partition& mlp_width);

// Up to its last block. `vision` must have all sizes, since families differ in their defaults.
CropTowerSpec siglip_tower(const TableScope& encoder, const JsonObject& vision, const PatchGrid& grid);
NormSpec siglip_output_norm(const TableScope& encoder, const JsonObject& vision);

}  // namespace shoal
