#pragma once

#include <string>

#include "base/json.h"
#include "shoal/request.h"

// Requests as JSON objects, whose keys have been respelled (see request_keys.h).
namespace shoal {

inline constexpr int64_t kMaxSamples = 128;

// Image paths are taken relative to `folder`. Keys that the line lacks come from `defaults`.
Request read_request(const JsonObject& line, const GenerationOptions& defaults, const Path& folder);
// The part of that which says how to generate. `options` holds the defaults.
GenerationOptions read_options(const JsonObject& line, GenerationOptions options);
// `n`: how many outputs to sample.
int64_t read_sample_count(const JsonObject& line, int64_t fallback = 1);

// The line's `id`, of whatever type, as JSON text; else `fallback`.
std::string read_request_id(const JsonObject& line, const std::string& fallback);

}  // namespace shoal
