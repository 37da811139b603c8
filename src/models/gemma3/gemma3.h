#pragma once

#include <memory>

#include "models/interface/family.h"

namespace shoal {

// Gemma 3's text models: four norms a layer, and local and global layers with a rotary base each.
Family gemma3_family();

}  // namespace shoal
