#include "base/environment.h"

#include <cstdlib>

namespace shoal {

std::string environment_text(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

std::optional<Path> environment_path(const char* variable) {
  const std::string value = environment_text(variable);
  if (value.empty()) return std::nullopt;
  return value.starts_with("~/") ? environment_text("HOME") + value.substr(1) : value;
}

Path user_cache_folder() {
  return environment_path("XDG_CACHE_HOME").value_or(Path(environment_text("HOME")) / ".cache");
}

}  // namespace shoal
