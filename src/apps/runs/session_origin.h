#pragma once

#include "apps/runs/origin.h"
#include "engine/session.h"

namespace shoal {

// Of the model and of the flags that all commands share.
Origin origin_of(const Session& session, const GenerationOptions& generation);

}  // namespace shoal
