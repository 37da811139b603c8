#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/json.h"
#include "shoal/request.h"

// Requests and results as the JSON of a line.

namespace shoal {

// Image paths are taken relative to `folder`. Keys that the line lacks come from `defaults`.
Request read_request(const JsonObject& line, const GenerationOptions& defaults, const Path& folder);

bool is_request_key(std::string_view key);

// The line's `id`, of whatever type, as JSON text; else `fallback`.
std::string read_request_id(const JsonObject& line, const std::string& fallback);

// One line, without its line break. `id` is JSON text.
std::string write_result(const std::string& id, const Result& result);
OrderedJson result_to_json(const std::string& id, const Result& result);

std::string_view name_of(FinishReason reason);
const std::map<std::string, TableFormat>& table_formats_by_name();
// The double that prints as the float does, rather than with nine more digits.
double shortest(float value);

}  // namespace shoal
