#include "models/interface/policy.h"

#include <nlohmann/json.hpp>

#include "image/image.h"

namespace shoal {

const OptionTable<Observation>& observation_options() {
  using O = Observation;
  static const OptionTable<Observation> table = {
      {"num_steps", &O::num_steps, takes::integer(1, kMaxPolicySteps),
       "A robot policy's flow-matching steps from noise to actions (default: its own)"},
      {"semantic_memory", &O::semantic_memory, takes::text("TEXT"), "What the planner has noted so far",
       kNoFlag},
      {"cached_current_subtask", &O::cached_current_subtask, takes::text("TEXT"),
       "The planner's last subtask", kNoFlag},
      {"semantic_cache_valid", &O::semantic_cache_valid, takes::truth(),
       "Whether the planner may keep that subtask", kNoFlag},
      {"unnorm_key", &O::unnorm_key, takes::text("NAME"),
       "The robot whose statistics scale states and actions", kNoFlag}};
  return table;
}

std::span<const std::string_view> observation_keys() {
  static const auto keys = [] {
    std::vector<std::string_view> all = {"id", "instruction", "images", "state", "seed", "return_prompt_ids"};
    for (const Option<Observation>& option : observation_options()) all.push_back(option.name);
    return all;
  }();
  return keys;
}

std::vector<double> read_state(const JsonObject& line) {
  if (!line.has("state")) line.reject("state", "is missing");
  const Json& state = line.json().at("state");
  const bool is_batch = state.is_array() && state.size() == 1 && state[0].is_array();
  return (is_batch ? JsonObject::of({{"state", state[0]}}, line.origin()) : line).list<double>("state");
}

Request read_observation(const JsonObject& line, const Request& defaults, const Path& folder) {
  Request request = {.prompt = line.required<std::string>("instruction"),
                     .images = line.list<std::string>("images"),
                     .options = defaults.options};
  for (std::string& image : request.images) {
    if (!is_url(image)) image = folder / image;
  }
  if (line.has("seed")) request.options.seed = line.required<int64_t>("seed");
  request.options.return_prompt_ids = line.get("return_prompt_ids", request.options.return_prompt_ids);
  Observation& observation = request.observation.emplace(defaults.observation.value_or(Observation()));
  observation.state = read_state(line);
  read_keys(observation_options(), line, observation);
  return request;
}

OrderedJson planner_fields(const ActionChunk& action, const std::string& planner_text) {
  const auto or_null = [](const std::optional<std::string>& text) {
    return text ? OrderedJson(*text) : nullptr;
  };
  const bool is_update = action.semantic_current_subtask.has_value();
  return {{"semantic_decision", is_update ? "UPDATE" : "KEEP"},
          {"semantic_memory_add", or_null(action.semantic_memory_add)},
          {"semantic_current_subtask", or_null(action.semantic_current_subtask)},
          {"planner_text", planner_text},
          {"planner_text_refreshed", is_update}};
}

}  // namespace shoal
