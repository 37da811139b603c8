#pragma once

#include "models/interface/family.h"

namespace shoal {

// Qwen2-MoE, which has a shared expert, and Qwen3-MoE. Either may have dense layers among the sparse ones.
Family qwen_moe_family();

}  // namespace shoal
