#pragma once

#include "models/interface/family.h"
#include "models/shared/grid_model.h"

namespace shoal {

// Qwen2-VL and Qwen2.5-VL: Qwen2's decoder with three-axis positions. The later one's vision encoder attends
// within windows in most blocks.
Family qwen2_vl_family();

// What later Qwen models keep of it.
namespace qwen2_vl {

inline constexpr double kVisionEpsilon = 1e-6;

// With the ids that config.json gives, or else these.
GridTokens read_tokens(const JsonObject& config, int32_t start_id, int32_t slot_id);
PatchFormat read_patches(const JsonObject& vision, int64_t usual_size);
// An encoder with its patch embedding, and blocks that lack their norms and MLP. `fill_in` adds those.
GridEncoderSpec describe_blocks(const TableScope& encoder, const JsonObject& vision,
                                const PatchFormat& patches, int64_t width, Bias patch_bias,
                                const std::function<void(const TableScope&, VisionBlockSpec&)>& fill_in);

}  // namespace qwen2_vl

}  // namespace shoal
