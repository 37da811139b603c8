#include "engine/request_json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "engine/options.h"
#include "engine/reply_options.h"
#include "engine/request_keys.h"
#include "image/image.h"

namespace shoal {
namespace {

// The object under `key`, which may have no other keys than those.
JsonObject only_keys(const JsonObject& line, std::string_view key,
                     std::initializer_list<std::string_view> known) {
  JsonObject object = line.object(key);
  for (const std::string& inner : object.keys()) {
    if (object.has(inner) && std::ranges::count(known, inner) == 0) {
      object.reject(inner, "is not supported; leave it out");
    }
  }
  return object;
}

// One image or a list, each a text or an object that holds it.
std::vector<std::string> read_sources(const JsonObject& object, std::string_view key) {
  if (!object.has(key)) return {};
  const Json& value = object.json().at(key);
  if (!(value.is_array() && !value.empty() ? value.front() : value).is_object()) {
    return object.list<std::string>(key);
  }
  std::vector<std::string> sources;
  for (const JsonObject& holder : object.list<JsonObject>(key)) {
    sources.push_back(holder.required<std::string>(holder.has("path") ? "path" : "url"));
  }
  return sources;
}

// A place for an image, with its source unless that is among the request's own.
using ImagePlaces = std::vector<std::optional<std::string>>;

// OpenAI's parts, or those of transformers' chat templates.
void read_part(const JsonObject& part, Message& message, ImagePlaces& places) {
  const auto type = part.required<std::string>("type");
  if (type == "text" || type == "input_text") {
    message.parts.push_back({part.required<std::string>("text")});
    return;
  }
  if (type.find("video") != std::string::npos) {
    part.reject("type", fmt::format("is {}, but video is not supported; send its frames as images", type));
  }
  if (type != "image_url" && type != "image" && type != "input_image") {
    part.reject("type", fmt::format("is {}, but must be text or image_url", type));
  }
  for (const char* key : {"min_pixels", "max_pixels", "resized_height", "resized_width"}) {
    part.require_neutral(key);
  }
  std::vector<std::string> sources;
  for (const char* key : {"image_url", "image", "url", "path", "base64"}) {
    if (sources.empty()) sources = read_sources(part, key);
  }
  if (sources.empty() && type != "image") part.reject("image_url", "is missing");
  if (sources.empty()) places.emplace_back();
  places.insert(places.end(), sources.begin(), sources.end());
  message.parts.insert(message.parts.end(), std::max<size_t>(sources.size(), 1), {.is_image = true});
}

// transformers has the arguments as an object, and may leave out the wrapping and the id.
ToolCall read_tool_call(const JsonObject& call) {
  const JsonObject function = call.optional<JsonObject>("function").value_or(call);
  return {call.get<std::string>("id", ""), function.required<std::string>("name"),
          function.has("arguments") ? function.as_written("arguments") : "{}"};
}

Message read_message(const JsonObject& object, ImagePlaces& places) {
  const KeyList keys = message_keys();
  Message message = {.role = object.required<std::string>("role"),
                     .name = object.optional<std::string>("name"),
                     .tool_call_id = object.optional<std::string>("tool_call_id")};
  for (const char* key : {"thinking", "reasoning_content", "reasoning"}) {
    if (object.has(key)) message.reasoning = object.required<std::string>(key);
  }
  for (const JsonObject& call : object.list<JsonObject>("tool_calls")) {
    message.tool_calls.push_back(read_tool_call(call));
  }
  const KeyList image_keys = spellings_of("images");
  const DataCheck check = {keys, {}, std::nullopt, "name it images", "leave it out"};
  for (const std::string& key : object.keys()) {
    if (std::ranges::count(image_keys, key) > 0) {
      for (std::string& source : read_sources(object, key)) {
        message.parts.push_back({.is_image = true});
        places.emplace_back(std::move(source));
      }
    } else if (std::ranges::count(keys, key) == 0) {
      check.require_plain_data(object, key, object.json().at(key));
    }
  }
  if (!object.has("content") && (message.reasoning || !message.tool_calls.empty())) {
    message.parts.emplace_back();
  } else if (object.is_text("content") || !object.has("content")) {
    message.parts.push_back({object.required<std::string>("content")});
  } else {
    for (const JsonObject& part : object.list<JsonObject>("content")) read_part(part, message, places);
  }
  return message;
}

// Places without a source take the last of the request's own images.
void fill_places(ImagePlaces places, std::vector<std::string>& images) {
  for (std::optional<std::string>& place : std::views::reverse(places)) {
    if (place) continue;
    if (images.empty()) fail("the messages have more image parts than the request has images");
    place = std::move(images.back());
    images.pop_back();
  }
  for (std::optional<std::string>& place : places) images.push_back(std::move(place).value_or(""));
}

void add_system_message(const JsonObject& line, Request& request) {
  const auto text = line.get<std::string>("system", "");
  if (text.empty()) return;
  if (request.options.raw || !request.input_ids.empty()) {
    line.reject("system", "needs the chat format, which raw and input_ids leave out");
  }
  if (!request.messages.empty() && request.messages.front().role == "system") {
    line.reject("system", "is given beside a system message");
  }
  if (request.prompt && request.messages.empty()) {
    request.messages.push_back({"user", {{std::move(*request.prompt)}}});
    request.prompt.reset();
  }
  if (!request.messages.empty()) request.messages.insert(request.messages.begin(), {"system", {{text}}});
}

void require_one_constraint(const JsonObject& line) {
  std::string_view first;
  for (const std::string_view key : kConstraintKeys) {
    if (!line.has(key) || line.json().at(key) == Json{{"type", "text"}}) continue;
    if (!first.empty()) line.reject(key, fmt::format("is given beside {}; keep one", first));
    first = key;
  }
}

}  // namespace

GenerationOptions read_options(const JsonObject& line, GenerationOptions options) {
  // OpenAI's chats give true, and its completions the number of alternatives.
  if (line.has("logprobs") && line.json().at("logprobs").is_number()) {
    options.top_logprobs = line.required<int64_t>("logprobs");
    Json plain = line.json();
    plain["logprobs"] = true;
    return read_options(line.with(std::move(plain)), std::move(options));
  }
  require_one_constraint(line);
  read_keys(generation_options(), line, options);
  for (const int32_t token : line.token_ids("suppress_tokens")) options.bad_words_ids.push_back({token});
  return options;
}

int64_t read_sample_count(const JsonObject& line, int64_t fallback) {
  return line.count("n", fallback, kMaxSamples);
}

Request read_request(const JsonObject& line, const GenerationOptions& defaults, const Path& folder) {
  const JsonObject sizes = only_keys(line, "mm_processor_kwargs", {"min_pixels", "max_pixels"});
  const auto read_area = [&](std::string_view key) {
    return (line.has(key) ? line : sizes).optional<int64_t>(key);
  };
  Request request = {.prompt = line.optional<std::string>("prompt"),
                     .input_ids = line.token_ids("input_ids"),
                     .images = read_sources(line, "images"),
                     .options = read_options(line, defaults),
                     .min_pixels = read_area("min_pixels"),
                     .max_pixels = read_area("max_pixels")};
  ImagePlaces places;
  for (const JsonObject& message : line.list<JsonObject>("messages")) {
    request.messages.push_back(read_message(message, places));
  }
  blaming(line.origin(), [&] { fill_places(std::move(places), request.images); });
  for (std::string& image : request.images) image = resolve_image_source(image, folder);
  add_system_message(line, request);
  return request;
}

std::string read_request_id(const JsonObject& line, const std::string& fallback) {
  return line.has("id") ? line.json().at("id").dump() : fallback;
}

}  // namespace shoal
