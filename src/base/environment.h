#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace shoal {

// Empty if the variable is not set.
std::string environment_text(const char* variable);
// With a leading ~ expanded.
std::optional<Path> environment_path(const char* variable);
// $XDG_CACHE_HOME, or ~/.cache.
Path user_cache_folder();

}  // namespace shoal
