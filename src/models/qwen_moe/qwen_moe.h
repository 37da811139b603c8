#pragma once

#include "models/interface/family.h"
#include "models/shared/standard_decoder.h"

namespace shoal {

// Qwen2-MoE, which has a shared expert, and Qwen3-MoE. Either may have dense layers among the sparse ones.
Family qwen_moe_family();

// For models that are built on one.
FeedForwardMaker qwen_feed_forward(const JsonObject& config, bool has_shared_expert);

}  // namespace shoal
