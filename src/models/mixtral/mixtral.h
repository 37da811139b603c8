#pragma once

#include "models/interface/family.h"

namespace shoal {

// Mistral's decoder, with routed experts in every layer.
Family mixtral_family();

}  // namespace shoal
