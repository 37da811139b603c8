#pragma once

#include "models/interface/family.h"
#include "models/shared/grid_model.h"

namespace shoal {

// Qwen3-VL, dense or with experts. Its first layers add the features of earlier vision blocks (DeepStack).
Family qwen3_vl_family();

namespace qwen3_vl {

// All but the tokens and the encoder's `max_patches`. `source` is that of the whole model, and the encoder
// has a tap at each of the `tapped_blocks`.
GridModel::Vision describe_vision(const ModelSource& source, const TableScope& root,
                                  const std::vector<int64_t>& tapped_blocks);

}  // namespace qwen3_vl

}  // namespace shoal
