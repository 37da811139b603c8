#pragma once

#include "shoal/options.h"
#include "shoal/request.h"

namespace shoal {

// These throw for what is wrong whatever the model.
void validate(const EngineOptions& options);
void validate(const GenerationOptions& options);
void validate(const Request& request);

}  // namespace shoal
