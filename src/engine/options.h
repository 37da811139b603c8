#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/option.h"
#include "shoal/options.h"
#include "shoal/request.h"

// The tables of options. A new option is a field of the public struct and an entry here.
namespace shoal {

// The generation options that constrain an output, of which only one can apply.
inline constexpr auto kConstraintKeys =
    std::to_array<std::string_view>({"response_format", "structured_outputs", "guided_json", "guided_regex",
                                     "guided_choice", "guided_grammar"});

inline constexpr int64_t kMaxBatch = 1 << 16;
inline constexpr int64_t kMaxContext = 1 << 30;

// Each ends with the families' own options.
const OptionTable<EngineOptions>& engine_options();
const OptionTable<GenerationOptions>& generation_options();

// Those that say how images are scaled and cut, as one text.
std::string image_settings_of(const EngineOptions& options);

}  // namespace shoal
