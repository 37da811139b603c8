#pragma once

#include <string_view>

#include "base/error.h"
#include "base/file.h"

namespace shoal::fuzzing {

// Each target defines this. It may reject its input with an InputError; any other exception is a finding.
void try_input(std::string_view input);

// Returns whether the input was accepted.
bool accepts(std::string_view input);

// Writes a file into a folder that lasts as long as the process.
Path scratch_file(std::string_view name, std::string_view contents);

}  // namespace shoal::fuzzing
