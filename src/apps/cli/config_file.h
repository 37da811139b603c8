#pragma once

#include <map>
#include <string>
#include <vector>

#include "apps/cli/toml_file.h"

namespace shoal::cli {

// Each command's flags, without their dashes.
using FlagNames = std::map<std::string, std::vector<std::string>>;

// By flag.
using Settings = std::map<std::string, TomlValue>;

// What a --config file gives `command`. Keys at the top serve every command that has such a flag. A table
// named after a command overrides them, and one inside that, named after the model's family, overrides both.
// The whole file is checked for unknown keys.
Settings settings_in(const TomlValue& file, const std::string& command, const std::string& family,
                     const FlagNames& flags);

}  // namespace shoal::cli
