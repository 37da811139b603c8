#pragma once

#include "base/json.h"

namespace shoal {

// A YAML map as the JSON that it stands for. Plain scalars are typed as in YAML 1.2.
JsonObject load_yaml(const Path& path);

}  // namespace shoal
