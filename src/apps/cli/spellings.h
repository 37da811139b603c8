#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "apps/cli/flags.h"

// The other ways to write a command line, which let one of vLLM's run unchanged.
namespace shoal::cli {

// The flag that `name` spells, with dashes or underscores and in Shoal's words or another tool's; else null.
const Flag* find_flag(std::span<const Flag> flags, std::string_view name);

// The spelling of any of the flags that is nearest to `name`.
std::string nearest_flag(std::span<const Flag> flags, std::string_view name);

// A command's words with each flag in Shoal's own spelling, a bare word as --model, and without those of
// vLLM's flags that ask for nothing. Throws for an unknown flag.
std::vector<std::string> respell(std::span<const std::string> words, std::span<const Flag> flags);

}  // namespace shoal::cli
