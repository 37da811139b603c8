#pragma once

#include <cstdint>

#include "base/option.h"
#include "shoal/options.h"
#include "shoal/request.h"

// The tables of options. A new option is a field of the public struct and an entry here.
namespace shoal {

inline constexpr int64_t kMaxBatch = 1 << 16;
inline constexpr int64_t kMaxContext = 1 << 30;

// Each ends with the families' own options.
const OptionTable<EngineOptions>& engine_options();
const OptionTable<GenerationOptions>& generation_options();

// Those that say how images are scaled and cut, as one text.
std::string image_settings_of(const EngineOptions& options);

}  // namespace shoal
