#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/toml_file.h"

namespace shoal::cli {

// Each command's flags, without their dashes.
using FlagNames = std::map<std::string, std::vector<std::string>>;

// What a --config file gives `command`, by flag. Keys at the top serve every command that has such a flag,
// and a table named after a command overrides them. The whole file is checked for unknown keys.
std::map<std::string, TomlValue> read_config_file(const Path& path, const std::string& command,
                                                  const FlagNames& flags);

}  // namespace shoal::cli
