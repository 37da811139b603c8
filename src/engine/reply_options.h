#pragma once

#include <array>
#include <string_view>

#include "base/option.h"
#include "shoal/request.h"

namespace shoal {

// The generation options that constrain an output, of which only one can apply.
inline constexpr auto kConstraintKeys =
    std::to_array<std::string_view>({"response_format", "structured_outputs", "guided_json", "guided_regex",
                                     "guided_choice", "guided_grammar"});

// The part of `generation_options` for structured output, tools and the chat template's variables.
OptionTable<GenerationOptions> reply_options();

}  // namespace shoal
