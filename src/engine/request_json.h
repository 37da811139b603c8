#pragma once

#include <string>
#include <vector>

#include "core/json.h"
#include "shoal/request.h"

// Requests and results as the JSON of a line.

namespace shoal {

// Image paths are taken relative to `folder`. Keys that the line lacks come from `defaults`.
Request read_request(const JsonObject& line, const GenerationOptions& defaults, const Path& folder);

// Those of the line's keys that mean nothing in a request.
std::vector<std::string> unknown_request_keys(const JsonObject& line);

// The line's `id`, of whatever type, as JSON text; else `fallback`.
std::string read_request_id(const JsonObject& line, const std::string& fallback);

// One line, without its line break. `id` is JSON text.
std::string write_result(const std::string& id, const Result& result);

}  // namespace shoal
