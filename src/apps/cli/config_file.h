#pragma once

#include <map>
#include <string>
#include <vector>

#include "apps/cli/flags.h"
#include "apps/cli/toml_file.h"

namespace shoal::cli {

using FlagsByCommand = std::map<std::string, std::vector<Flag>>;

// By flag.
using Settings = std::map<std::string, TomlValue>;

// What a --config file gives `command`. Keys at the top serve every command that has such a flag. A table
// named after a command overrides them, and one inside that, named after the model_type, overrides both.
// The whole file is checked for unknown keys.
Settings settings_in(const TomlValue& file, const std::string& command, const std::string& model_type,
                     const FlagsByCommand& flags);

}  // namespace shoal::cli
