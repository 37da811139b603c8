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

// The parts of that. `options` holds the defaults.
GenerationOptions read_options(const JsonObject& line, GenerationOptions options);
// OpenAI's form: the content is a string, or a list of text and image parts, whose sources join `images`.
Message read_message(const JsonObject& object, std::vector<std::string>& images);
std::vector<int32_t> read_token_ids(const JsonObject& object, std::string_view key);

// The line's `id`, of whatever type, as JSON text; else `fallback`.
std::string read_request_id(const JsonObject& line, const std::string& fallback);

// One line, without its line break. `id` is JSON text.
std::string write_result(const std::string& id, const Result& result);
OrderedJson result_to_json(const std::string& id, const Result& result);

// What a policy said, under the keys of CogWAM's own server.
OrderedJson planner_fields(const ActionChunk& action, const std::string& planner_text);
std::string_view name_of(FinishReason reason);
const std::map<std::string, TableFormat>& table_formats_by_name();
// The double that prints as the float does, rather than with nine more digits.
double shortest(float value);

}  // namespace shoal
