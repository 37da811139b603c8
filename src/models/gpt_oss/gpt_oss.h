#pragma once

#include "models/interface/family.h"

namespace shoal {

// gpt-oss: attention with sinks and a window in every other layer, and routed experts with biases.
Family gpt_oss_family();

}  // namespace shoal
