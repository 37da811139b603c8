#pragma once

#include "models/interface/family.h"

namespace shoal {

// Granite, dense or with routed experts: Llama's decoder with four multipliers.
Family granite_family();

}  // namespace shoal
