#include "apps/server/fields.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "engine/request_keys.h"

namespace shoal::server {
namespace {

// Of OpenAI's and vLLM's fields, those that are only for the record or for speed.
constexpr auto kHarmless = std::to_array<std::string_view>(
    {"cache_control", "include_obfuscation", "metadata", "parsed", "prediction", "priority",
     "prompt_cache_key", "prompt_cache_retention", "request_id", "safety_identifier", "service_tier", "store",
     "user", "uuid"});

// And those that Shoal lacks, each with the values that ask for nothing.
const Json& neutral_values() {
  static const Json values = Json::parse(R"({
    "add_generation_prompt": [true], "add_special_tokens": [false], "allowed_token_ids": [], "annotations": [[]],
    "audio": [], "best_of": [1], "continue_final_message": [false], "continuous_usage_stats": [false],
    "detail": ["auto", "high", "low", "original"], "echo": [false], "function_call": ["none", "auto"],
    "functions": [[]], "include_stop_str_in_output": [false], "length_penalty": [1], "modalities": [["text"]],
    "return_token_strs": [false], "spaces_between_special_tokens": [true], "suffix": [""],
    "parallel_tool_calls": [true, false], "tool_choice": ["none", "auto"], "tools": [[]], "use_beam_search": [false]
  })");
  return values;
}

}  // namespace

JsonObject parse_body(std::string_view body) {
  constexpr int64_t kMaxValues = 2'000'000;
  return JsonObject::parse_keeping_order(body, "the request", kMaxValues);
}

void refuse_other_fields(const JsonObject& object, std::initializer_list<FieldNames> honoured) {
  for (const auto& field : object.json().items()) {
    const std::string& key = field.key();
    const auto has_key = [&](FieldNames names) { return std::ranges::count(names, key) > 0; };
    if (field.value().is_null() || std::ranges::any_of(honoured, has_key) || has_key(kHarmless)) continue;
    const auto neutral = neutral_values().find(key);
    if (neutral == neutral_values().end() || neutral->empty()) {
      for (const FieldNames names : honoured) {
        const std::string_view meant = near_miss_of(key, names);
        if (!meant.empty()) {
          object.reject(key, fmt::format("is not supported; write {} if that is meant", meant));
        }
      }
      object.reject(key, "is not supported; leave it out");
    }
    if (std::count(neutral->begin(), neutral->end(), field.value()) == 0) {
      object.reject(key,
                    fmt::format("is not supported; leave it out, or make it {}", neutral->front().dump()));
    }
  }
}

void refuse_other_fields(const JsonObject& object, std::initializer_list<std::string_view> honoured) {
  refuse_other_fields(object, {FieldNames(honoured)});
}

}  // namespace shoal::server
