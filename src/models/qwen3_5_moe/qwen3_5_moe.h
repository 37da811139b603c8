#pragma once

#include "models/interface/family.h"

namespace shoal {

// Qwen3.5 with routed experts and a shared one in every layer, with or without its vision encoder.
Family qwen3_5_moe_family();

}  // namespace shoal
