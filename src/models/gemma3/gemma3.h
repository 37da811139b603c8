#pragma once

#include <memory>

#include "engine/model.h"

namespace shoal {

// Gemma 3's text models: four norms a layer, and local and global layers with a rotary base each.
std::unique_ptr<Model> describe_gemma3(const ModelSource& source);

}  // namespace shoal
