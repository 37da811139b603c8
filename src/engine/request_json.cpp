#include "engine/request_json.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <limits>

#include "image/image.h"

namespace shoal {
namespace {

constexpr auto kKnownKeys = std::to_array<std::string_view>({"id",
                                                             "prompt",
                                                             "messages",
                                                             "input_ids",
                                                             "images",
                                                             "raw",
                                                             "max_tokens",
                                                             "temperature",
                                                             "top_p",
                                                             "top_k",
                                                             "seed",
                                                             "repetition_penalty",
                                                             "stop",
                                                             "stop_repeats",
                                                             "ignore_eos",
                                                             "top_logprobs",
                                                             "prompt_logprobs",
                                                             "return_prompt_ids",
                                                             "skip_special_tokens",
                                                             "enable_thinking",
                                                             "template_version",
                                                             "table_format",
                                                             "min_pixels",
                                                             "max_pixels"});

OrderedJson rows_to_json(const std::vector<std::vector<float>>& rows) {
  OrderedJson json = OrderedJson::array();
  for (const std::vector<float>& row : rows) {
    OrderedJson& numbers = json.emplace_back();
    for (const float value : row) numbers.push_back(shortest(value));
  }
  return json;
}

OrderedJson pairs_of(const std::vector<TokenLogprob>& best) {
  OrderedJson pairs;
  for (const TokenLogprob& token : best) pairs.push_back({token.id, shortest(token.logprob)});
  return pairs;
}

}  // namespace

const std::map<std::string, TableFormat>& table_formats_by_name() {
  static const std::map<std::string, TableFormat> formats = {
      {"otsl", TableFormat::otsl}, {"html", TableFormat::html}, {"markdown", TableFormat::markdown}};
  return formats;
}

GenerationOptions read_options(const JsonObject& line, GenerationOptions options) {
  const auto override = [&]<typename T>(std::string_view key, std::optional<T>& value) {
    if (line.has(key)) value = line.optional<T>(key);
  };
  override("max_tokens", options.max_tokens);
  override("temperature", options.temperature);
  override("top_p", options.top_p);
  override("top_k", options.top_k);
  override("repetition_penalty", options.repetition_penalty);
  override("seed", options.seed);
  override("stop_repeats", options.stop_repeats);
  override("enable_thinking", options.enable_thinking);
  override("template_version", options.template_version);
  if (const auto name = line.optional<std::string>("table_format")) {
    if (!table_formats_by_name().contains(*name)) {
      line.reject("table_format", "must be otsl, html or markdown");
    }
    options.table_format = table_formats_by_name().at(*name);
  }
  options.skip_special_tokens = line.get("skip_special_tokens", options.skip_special_tokens);
  if (line.has("stop")) options.stop = line.list<std::string>("stop");
  options.ignore_eos = line.get("ignore_eos", options.ignore_eos);
  options.raw = line.get("raw", options.raw);
  options.top_logprobs = line.get("top_logprobs", options.top_logprobs);
  options.prompt_logprobs = line.get("prompt_logprobs", options.prompt_logprobs);
  options.return_prompt_ids = line.get("return_prompt_ids", options.return_prompt_ids);
  return options;
}

Message read_message(const JsonObject& object, std::vector<std::string>& images) {
  Message message = {.role = object.required<std::string>("role"),
                     .name = object.optional<std::string>("name")};
  if (!object.list<JsonObject>("tool_calls").empty()) object.reject("tool_calls", "is not supported");
  if (object.is_text("content") || !object.has("content")) {
    message.parts = {{object.required<std::string>("content")}};
    return message;
  }
  for (const JsonObject& part : object.list<JsonObject>("content")) {
    const auto type = part.required<std::string>("type");
    if (type == "text") {
      message.parts.push_back({part.required<std::string>("text")});
    } else if (type == "image_url") {
      message.parts.push_back({.is_image = true});
      images.push_back(part.is_text("image_url")
                           ? part.required<std::string>("image_url")
                           : part.required<JsonObject>("image_url").required<std::string>("url"));
    } else {
      part.reject("type", fmt::format("is {}, but must be text or image_url", type));
    }
  }
  return message;
}

std::vector<int32_t> read_token_ids(const JsonObject& object, std::string_view key) {
  std::vector<int32_t> ids;
  for (const int64_t id : object.list<int64_t>(key)) {
    if (id < 0 || id > std::numeric_limits<int32_t>::max()) {
      object.reject(key, fmt::format("holds {}, which is no token id", id));
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

Request read_request(const JsonObject& line, const GenerationOptions& defaults, const Path& folder) {
  Request request = {.prompt = line.optional<std::string>("prompt"),
                     .images = line.list<std::string>("images"),
                     .options = read_options(line, defaults),
                     .min_pixels = line.optional<int64_t>("min_pixels"),
                     .max_pixels = line.optional<int64_t>("max_pixels")};
  for (const JsonObject& message : line.list<JsonObject>("messages")) {
    request.messages.push_back(read_message(message, request.images));
  }
  request.input_ids = read_token_ids(line, "input_ids");
  for (std::string& image : request.images) {
    if (!is_url(image)) image = folder / image;
  }
  return request;
}

bool is_request_key(std::string_view key) { return std::ranges::count(kKnownKeys, key) > 0; }

std::string read_request_id(const JsonObject& line, const std::string& fallback) {
  return line.has("id") ? line.json().at("id").dump() : fallback;
}

std::string_view name_of(FinishReason reason) {
  constexpr auto kNames = std::to_array<std::string_view>({"stop", "length", "repetition"});
  return kNames.at(static_cast<size_t>(reason));
}

double shortest(float value) { return std::strtod(fmt::format("{}", value).c_str(), nullptr); }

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

std::string write_result(const std::string& id, const Result& result) {
  return to_text(result_to_json(id, result));
}

OrderedJson result_to_json(const std::string& id, const Result& result) {
  OrderedJson line = {{"id", OrderedJson::parse(id)}};
  if (result.error) {
    line["error"] = *result.error;
    return line;
  }
  if (result.action) {
    line["actions"] = rows_to_json(result.action->actions);
    line["normalized_actions"] = rows_to_json(result.action->normalized_actions);
    line.update(planner_fields(*result.action, result.text));
  } else {
    line["text"] = result.text;
  }
  line["token_ids"] = result.token_ids;
  line["finish_reason"] = name_of(result.finish_reason);
  line["usage"] = {{"prompt_tokens", result.prompt_tokens},
                   {"completion_tokens", result.token_ids.size()},
                   {"total_tokens", result.prompt_tokens + std::ssize(result.token_ids)}};
  for (const Point& point : result.points) line["points"].push_back({point.x, point.y});
  if (!result.prompt_token_ids.empty()) line["prompt_token_ids"] = result.prompt_token_ids;
  for (const float logprob : result.prompt_logprobs) line["prompt_logprobs"].push_back(shortest(logprob));
  for (const auto& best : result.top_logprobs) line["top_logprobs"].push_back(pairs_of(best));
  for (const auto& best : result.prompt_top_logprobs) line["prompt_top_logprobs"].push_back(pairs_of(best));
  return line;
}

}  // namespace shoal
