#pragma once

#include "apps/runs/origin.h"
#include "engine/frontend.h"

namespace shoal {

// Of the model and of the flags that all commands share.
Origin origin_of(const Frontend& frontend, const GenerationOptions& generation);

}  // namespace shoal
