#pragma once

#include "models/interface/family.h"

namespace shoal {

// Phi-3 and Phi-4, text only: Llama's decoder with fused projections, and often LongRoPE.
Family phi3_family();

}  // namespace shoal
