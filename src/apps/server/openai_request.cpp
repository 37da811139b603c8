#include "apps/server/openai_request.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "apps/server/fields.h"
#include "engine/request_json.h"
#include "engine/request_keys.h"
#include "image/image.h"

namespace shoal::server {
namespace {

constexpr int64_t kMaxPromptBytes = 8 << 20;
constexpr int64_t kMaxStopBytes = 16 << 10;
constexpr int64_t kMaxPrompts = 2048;
constexpr int64_t kMaxRuleTokens = 1 << 16;  // each is looked at for every token of the output
constexpr int64_t kMaxTopLogprobs = 20;
constexpr int64_t kUsualCompletionTokens = 16;

constexpr auto kResponseFields = std::to_array<std::string_view>(
    {"best_of", "model", "return_tokens_as_token_ids", "stream", "stream_options"});
constexpr auto kStreamField = std::to_array<std::string_view>({"stream"});
constexpr auto kModelField = std::to_array<std::string_view>({"model"});
constexpr auto kCompletionFields =
    std::to_array<std::string_view>({"add_special_tokens", "echo", "mm_processor_kwargs", "prompt"});

JsonObject open_body(std::string_view text, const ServedModel& model) {
  JsonObject body = parse_body(text);
  model.require_name(body.get<std::string>("model", ""));
  return body;
}

std::optional<int64_t> read_number(const JsonObject& body, std::string_view key, int64_t least,
                                   int64_t most) {
  const std::optional<int64_t> value = body.optional<int64_t>(key);
  if (value && (*value < least || *value > most)) {
    body.reject(key, fmt::format("must be from {} to {}, not {}", least, most, *value));
  }
  return value;
}

void require_bytes_within(const JsonObject& body, std::string_view key, int64_t bytes, int64_t most) {
  if (bytes > most) {
    body.reject(key, fmt::format("holds {} bytes of text, which is over the limit of {}", bytes, most));
  }
}

void require_data_url(const JsonObject& holder, std::string_view key, const std::string& source) {
  if (!source.starts_with("data:")) {
    holder.reject(
        key,
        "must be a data URL, as in data:image/png;base64,...; the server fetches nothing and reads no file");
  }
}

// Returns its pixels.
int64_t check_image(const JsonObject& holder, std::string_view key, const std::string& source) {
  require_data_url(holder, key, source);
  try {
    return ImageFile::read(source).count_pixels();
  } catch (const InputError& error) {
    holder.reject(key, fmt::format("cannot be read: {}", error.what()));
  }
}

// Of OpenAI's own form of an image: the object that holds its URL, and the key.
std::pair<JsonObject, std::string_view> url_field_of(const JsonObject& part) {
  if (part.is_text("image_url")) return {part, "image_url"};
  const JsonObject holder = part.object("image_url");
  refuse_other_fields(holder, {"url"});
  return {holder, "url"};
}

// Throws under the name of the very field that holds a bad image, if it is one of OpenAI's.
void blame_image_url(const JsonObject& body) {
  for (const JsonObject& message : body.list<JsonObject>("messages")) {
    if (message.is_text("content")) continue;
    for (const JsonObject& part : message.list<JsonObject>("content")) {
      if (part.required<std::string>("type") != "image_url") continue;
      const auto [holder, key] = url_field_of(part);
      check_image(holder, key, holder.required<std::string>(key));
    }
  }
}

void check_message(const JsonObject& message, bool may_name_files) {
  constexpr auto kRoles =
      std::to_array<std::string_view>({"system", "developer", "user", "assistant", "tool"});
  const auto role = message.required<std::string>("role");
  if (std::ranges::count(kRoles, role) == 0) {
    message.reject("role",
                   fmt::format("is {}, but must be system, developer, user, assistant or tool", role));
  }
  refuse_other_fields(message, {message_keys(), spellings_of("images")});
  if (message.is_text("content")) return;
  for (const JsonObject& part : message.list<JsonObject>("content")) {
    const auto type = part.required<std::string>("type");
    if (type == "text" || type == "image_url") refuse_other_fields(part, {"type", type});
    if (type != "image_url") continue;
    const auto [holder, key] = url_field_of(part);
    if (!may_name_files) require_data_url(holder, key, holder.required<std::string>(key));
  }
}

// Whatever key they came under, none may name a file.
void check_images(const JsonObject& body, const Request& request, const ServedModel& model) {
  const std::string_view key = body.has("images") ? "images" : "messages";
  if (std::ssize(request.images) > model.options.max_images) {
    body.reject(key, fmt::format("holds {} images, which is over the limit of {}", request.images.size(),
                                 model.options.max_images));
  }
  const int64_t max_pixels = model.options.max_image_pixels;
  int64_t pixels = 0;
  try {
    for (const std::string& source : request.images) {
      pixels += std::max(check_image(body, "images", source),
                         std::min(request.min_pixels.value_or(0), max_pixels + 1));
    }
  } catch (const BadKey&) {
    blame_image_url(body);
    throw;
  }
  if (pixels > max_pixels) {
    body.reject(key, fmt::format("holds images of {} pixels, which is over the limit of {}; shrink "
                                 "them, or raise --max-image-pixels",
                                 pixels, max_pixels));
  }
}

// `body` has been respelled. Only with a `folder` may it name files.
Request read_conversation(const JsonObject& body, const ServedModel& model,
                          const std::optional<Path>& folder = std::nullopt) {
  for (const std::string_view key : spellings_of("images")) {
    if (key != "images" && body.has(key)) {
      body.reject(key, "is given beside another key for images; list all under images");
    }
  }
  const std::vector<JsonObject> messages = body.list<JsonObject>("messages");
  if (messages.empty() && !body.has("prompt") && !body.has("input_ids")) {
    body.reject("messages", "must hold at least one message");
  }
  for (const JsonObject& message : messages) check_message(message, folder.has_value());
  Request request = read_request(body, model.options.generation, folder.value_or(""));
  if (!folder) check_images(body, request, model);
  int64_t text_bytes =
      std::ssize(request.prompt.value_or("")) + std::ssize(request.options.tools.value_or(""));
  for (Message& message : request.messages) {
    if (message.role == "developer") message.role = "system";
    for (const Message::Part& part : message.parts) text_bytes += std::ssize(part.text);
    for (const ToolCall& call : message.tool_calls) text_bytes += std::ssize(call.arguments);
    text_bytes += std::ssize(message.reasoning.value_or(""));
  }
  require_bytes_within(body, request.prompt ? "prompt" : "messages", text_bytes, kMaxPromptBytes);
  validate(request);
  return request;
}

Request read_raw_text(const JsonObject& body, std::string text, const ServedModel& model) {
  require_bytes_within(body, "prompt", std::ssize(text), kMaxPromptBytes);
  if (body.get("add_special_tokens", true)) return {.prompt = std::move(text), .options = {.raw = true}};
  return {.input_ids = model.session.frontend().text().tokenizer().encode(text)};
}

// A text, a list of token ids, or a list of either.
std::vector<Request> read_prompts(const JsonObject& body, const ServedModel& model) {
  if (!body.has("prompt")) body.reject("prompt", "is missing");
  const Json& given = body.json().at("prompt");
  if (!given.is_string() && !given.is_array()) {
    body.reject("prompt", "must be a text, a list of token ids, or a list of either");
  }
  const bool is_batch = given.is_array() && !given.empty() && !given.front().is_number();
  if (is_batch && std::ssize(given) > kMaxPrompts) {
    body.reject("prompt",
                fmt::format("holds {} prompts, which is over the limit of {}", given.size(), kMaxPrompts));
  }
  std::vector<Request> prompts;
  for (size_t i = 0; i < (is_batch ? given.size() : 1); ++i) {
    const std::string key = is_batch ? fmt::format("prompt[{}]", i) : "prompt";
    const JsonObject one = is_batch ? JsonObject::of({{key, given[i]}}, body.origin()) : body;
    const Request& added =
        prompts.emplace_back(one.is_text(key) ? read_raw_text(body, one.required<std::string>(key), model)
                                              : Request{.input_ids = one.token_ids(key)});
    if (!added.prompt && added.input_ids.empty()) one.reject(key, "is empty");
  }
  return prompts;
}

void read_logprobs(Endpoint endpoint, const JsonObject& body, OpenAiRequest& request) {
  const bool is_chat = endpoint == Endpoint::chat;
  const std::optional<int64_t> count =
      read_number(body, is_chat ? "top_logprobs" : "logprobs", 0, kMaxTopLogprobs);
  request.logprobs = is_chat ? body.get("logprobs", false) : count.has_value();
  request.options.top_logprobs = count.value_or(0);
  if (!request.logprobs && count > 0) body.reject("top_logprobs", "needs logprobs to be true");
  request.options.prompt_logprobs = request.echo && request.logprobs;
}

// Absent if only the checkpoint and the context limit the output.
std::optional<int64_t> read_max_tokens(Endpoint endpoint, const JsonObject& body, const ServedModel& model) {
  const bool is_chat = endpoint == Endpoint::chat;
  for (const std::string_view key : spellings_of("max_tokens")) {
    const std::optional<int64_t> given = body.optional<int64_t>(key);
    if (!given) continue;
    if (*given < 0) body.reject(key, fmt::format("must be 0 or more, not {}", *given));
    if (*given == 0 && is_chat) body.reject(key, "must be at least 1, not 0");
    return given;
  }
  const std::optional<int64_t> flag = model.options.generation.max_tokens;
  return is_chat ? flag : flag.value_or(kUsualCompletionTokens);
}

void check_rule_sizes(const JsonObject& body, const GenerationOptions& options) {
  for (const auto& [key, texts] : {std::pair{"stop", &options.stop}, {"bad_words", &options.bad_words}}) {
    int64_t bytes = 0;
    for (const std::string& text : *texts) bytes += std::ssize(text);
    require_bytes_within(body, key, bytes, kMaxStopBytes);
  }
  size_t banned = 0;
  for (const std::vector<int32_t>& word : options.bad_words_ids) banned += word.size();
  for (const auto& [key, count] : {std::pair{"bad_words_ids", banned},
                                   {"logit_bias", options.logit_bias.size()},
                                   {"stop_token_ids", options.stop_token_ids.size()}}) {
    if (count > kMaxRuleTokens) {
      body.reject(key, fmt::format("holds {} tokens, which is over the limit of {}", count, kMaxRuleTokens));
    }
  }
}

OpenAiRequest read_native(const JsonObject& body, const ServedModel& model) {
  refuse_other_fields(body, {FieldNames(kStreamField), line_keys()});
  const JsonObject usual = respelled(body);
  const Request line = read_conversation(usual, model);
  check_rule_sizes(body, line.options);
  if (line.options.top_logprobs > kMaxTopLogprobs) {
    body.reject("top_logprobs", fmt::format("must be at most {}", kMaxTopLogprobs));
  }
  return {.endpoint = Endpoint::native,
          .prompts = {line},
          .options = line.options,
          .n = read_sample_count(body),
          .stream = body.get("stream", false),
          .has_own_seed = body.has("seed")};
}

OpenAiRequest read_body(Endpoint endpoint, const JsonObject& body, const ServedModel& model,
                        const std::optional<Path>& folder) {
  if (endpoint == Endpoint::chat) {
    refuse_other_fields(body, {kResponseFields, option_keys(), conversation_keys()});
  } else {
    refuse_other_fields(body, {kResponseFields, option_keys(), kCompletionFields});
  }
  const JsonObject streaming = body.object("stream_options");
  refuse_other_fields(streaming, {"include_usage"});

  const std::optional<int64_t> max_tokens = read_max_tokens(endpoint, body, model);
  const JsonObject usual = respelled(body);
  OpenAiRequest request = {.endpoint = endpoint,
                           .options = read_options(usual, model.options.generation),
                           .n = read_sample_count(body),
                           .stream = body.get("stream", false),
                           .include_usage = streaming.get("include_usage", false),
                           .echo = body.get("echo", false),
                           .return_token_ids = usual.get("return_prompt_ids", false),
                           .return_tokens_as_token_ids = body.get("return_tokens_as_token_ids", false)};
  if (body.get("best_of", request.n) != request.n) {
    body.reject("best_of", "is not supported unless it equals n");
  }
  read_logprobs(endpoint, body, request);
  GenerationOptions& options = request.options;
  if (const auto named = body.get<std::string>("model", ""); model.is_adapter(named)) {
    if (options.lora.value_or(named) != named) body.reject("lora", "names another adapter than model does");
    options.lora = named;
  }
  check_rule_sizes(body, options);
  options.max_tokens = std::nullopt;
  validate(options);

  request.prompts = endpoint == Endpoint::chat ? std::vector{read_conversation(usual, model, folder)}
                                               : read_prompts(body, model);
  options.max_tokens = max_tokens;
  request.has_own_seed = body.has("seed");
  request.is_kept = folder.has_value();
  options.return_prompt_ids = request.echo || request.return_token_ids;
  return request;
}

}  // namespace

OpenAiRequest OpenAiRequest::read(Endpoint endpoint, std::string_view text, const ServedModel& model) {
  const JsonObject body = open_body(text, model);
  return endpoint == Endpoint::native ? read_native(body, model)
                                      : read_body(endpoint, body, model, std::nullopt);
}

// A file that was written for another service names that one's model. With adapters, a name chooses among
// them.
OpenAiRequest OpenAiRequest::read_from_file(Endpoint endpoint, const JsonObject& body,
                                            const ServedModel& model, const Path& folder) {
  if (!model.session.options().lora_modules.empty()) model.require_name(body.get<std::string>("model", ""));
  body.require_neutral("stream", "false");
  return read_body(endpoint, body, model, folder);
}

Request read_text_to_tokenize(std::string_view text, const ServedModel& model) {
  const JsonObject body = open_body(text, model);
  if (body.has("messages")) {
    refuse_other_fields(body, {FieldNames(kModelField), conversation_keys()});
    return read_conversation(respelled(body), model);
  }
  refuse_other_fields(body, {"model", "prompt", "add_special_tokens"});
  return read_raw_text(body, body.required<std::string>("prompt"), model);
}

std::vector<int32_t> read_tokens_to_join(std::string_view text, const ServedModel& model) {
  const JsonObject body = open_body(text, model);
  refuse_other_fields(body, {"model", "tokens"});
  if (!body.has("tokens")) body.reject("tokens", "is missing");
  std::vector<int32_t> ids = body.token_ids("tokens");
  const int64_t count = model.session.model().input_vocabulary_size;
  for (const int32_t id : ids) {
    if (id >= count) {
      body.reject("tokens", fmt::format("holds {}, but the model has ids from 0 to {}", id, count - 1));
    }
  }
  return ids;
}

}  // namespace shoal::server
