#include "models/cogwam/observation_json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "image/image.h"

namespace shoal::policy {
namespace {

constexpr auto kKnownKeys = std::to_array<std::string_view>(
    {"id", "instruction", "images", "state", "semantic_memory", "cached_current_subtask",
     "semantic_cache_valid", "num_steps", "seed", "unnorm_key", "return_prompt_ids"});

}  // namespace

std::vector<double> read_state(const JsonObject& line) {
  if (!line.has("state")) line.reject("state", "is missing");
  const Json& state = line.json().at("state");
  const bool is_batch = state.is_array() && state.size() == 1 && state[0].is_array();
  return (is_batch ? JsonObject::of({{"state", state[0]}}, line.origin()) : line).list<double>("state");
}

Request read_request(const JsonObject& line, const Request& defaults, const Path& folder) {
  Request request = {.prompt = line.required<std::string>("instruction"),
                     .images = line.list<std::string>("images"),
                     .options = defaults.options};
  for (std::string& image : request.images) {
    if (!is_url(image)) image = folder / image;
  }
  if (line.has("seed")) request.options.seed = line.required<int64_t>("seed");
  request.options.return_prompt_ids = line.get("return_prompt_ids", request.options.return_prompt_ids);
  request.observation = {.state = read_state(line),
                         .semantic_memory = line.optional<std::string>("semantic_memory"),
                         .cached_current_subtask = line.optional<std::string>("cached_current_subtask"),
                         .semantic_cache_valid = line.optional<bool>("semantic_cache_valid"),
                         .num_steps = line.has("num_steps")
                                          ? line.optional<int64_t>("num_steps")
                                          : defaults.observation.value_or(Observation()).num_steps,
                         .unnorm_key = line.optional<std::string>("unnorm_key")};
  return request;
}

KeyList request_keys() { return kKnownKeys; }

}  // namespace shoal::policy
