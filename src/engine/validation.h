#pragma once

#include "shoal/options.h"
#include "shoal/request.h"

namespace shoal {

// These throw for what is wrong whatever the model.
void validate(const EngineOptions& options);
void validate(const GenerationOptions& options);
// Those of flags, which all requests start from. It also reads their schemas and tools.
void validate_defaults(const GenerationOptions& options);
void validate(const Request& request);

}  // namespace shoal
