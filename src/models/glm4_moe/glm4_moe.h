#pragma once

#include "models/interface/family.h"

namespace shoal {

// GLM-4.5 and its successors: a few dense layers, and then sigmoid routers and shared experts.
Family glm4_moe_family();

}  // namespace shoal
