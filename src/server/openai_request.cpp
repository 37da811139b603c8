#include "server/openai_request.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "engine/request_json.h"
#include "image/image.h"
#include "server/fields.h"

namespace shoal::server {
namespace {

constexpr int64_t kMaxPromptBytes = 8 << 20;
constexpr int64_t kMaxStopBytes = 16 << 10;
constexpr int64_t kMaxPictures = 64;
constexpr int64_t kMaxPrompts = 2048;
constexpr int64_t kMaxReplies = 128;  // to each prompt
constexpr int64_t kMaxTopLogprobs = 20;
constexpr int64_t kUsualCompletionTokens = 16;

constexpr auto kReplyFields = std::to_array<std::string_view>({"best_of",
                                                               "ignore_eos",
                                                               "logprobs",
                                                               "max_completion_tokens",
                                                               "max_tokens",
                                                               "model",
                                                               "n",
                                                               "repetition_penalty",
                                                               "return_token_ids",
                                                               "return_tokens_as_token_ids",
                                                               "seed",
                                                               "skip_special_tokens",
                                                               "stop",
                                                               "stop_repeats",
                                                               "stream",
                                                               "stream_options",
                                                               "table_format",
                                                               "temperature",
                                                               "top_k",
                                                               "top_p"});
constexpr auto kConversationFields =
    std::to_array<std::string_view>({"chat_template_kwargs", "enable_thinking", "messages",
                                     "mm_processor_kwargs", "model", "template_version"});
constexpr auto kChatFields = std::to_array<std::string_view>({"top_logprobs"});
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

// Returns its pixels.
int64_t check_picture(const JsonObject& part) {
  const bool is_bare = part.is_text("image_url");
  const JsonObject holder = is_bare ? part : part.object("image_url");
  const std::string_view key = is_bare ? "image_url" : "url";
  if (!is_bare) refuse_other_fields(holder, {key});
  const auto url = holder.required<std::string>(key);
  if (!url.starts_with("data:")) {
    holder.reject(
        key,
        "must be a data URL, as in data:image/png;base64,...; the server fetches nothing and reads no file");
  }
  try {
    return ImageFile::read(url).count_pixels();
  } catch (const InputError& error) {
    holder.reject(key, fmt::format("cannot be read: {}", error.what()));
  }
}

// Returns the pixels of each picture.
std::vector<int64_t> check_message(const JsonObject& message) {
  const auto role = message.required<std::string>("role");
  if (role != "system" && role != "developer" && role != "user" && role != "assistant") {
    message.reject("role", fmt::format("is {}, but must be system, developer, user or assistant", role));
  }
  refuse_other_fields(message, {"role", "content", "name"});
  std::vector<int64_t> pictures;
  if (message.is_text("content")) return pictures;
  for (const JsonObject& part : message.list<JsonObject>("content")) {
    const auto type = part.required<std::string>("type");
    if (type == "text" || type == "image_url") refuse_other_fields(part, {"type", type});
    if (type == "image_url") pictures.push_back(check_picture(part));
  }
  return pictures;
}

Request read_conversation(const JsonObject& body, GenerationOptions options, const ServedModel& model) {
  const JsonObject variables = body.object("chat_template_kwargs");
  refuse_other_fields(variables, {"enable_thinking"});
  const JsonObject sizes = body.object("mm_processor_kwargs");
  refuse_other_fields(sizes, {"min_pixels", "max_pixels"});
  Request request = {.options = read_options(variables, std::move(options)),
                     .min_pixels = sizes.optional<int64_t>("min_pixels"),
                     .max_pixels = sizes.optional<int64_t>("max_pixels")};

  int64_t pixels = 0;
  int64_t text_bytes = 0;
  const int64_t max_pixels = model.options.max_image_pixels;
  for (const JsonObject& object : body.list<JsonObject>("messages")) {
    for (const int64_t area : check_message(object)) {
      pixels += std::max(area, std::min(request.min_pixels.value_or(0), max_pixels + 1));
    }
    Message& message = request.messages.emplace_back(read_message(object, request.images));
    if (message.role == "developer") message.role = "system";
    for (const Message::Part& part : message.parts) text_bytes += std::ssize(part.text);
  }
  if (request.messages.empty()) body.reject("messages", "must hold at least one message");
  require_bytes_within(body, "messages", text_bytes, kMaxPromptBytes);
  if (std::ssize(request.images) > kMaxPictures) {
    body.reject("messages", fmt::format("holds {} pictures, which is over the limit of {}",
                                        request.images.size(), kMaxPictures));
  }
  if (pixels > max_pixels) {
    body.reject("messages", fmt::format("holds pictures of {} pixels, which is over the limit of {}; shrink "
                                        "them, or raise --max-image-pixels",
                                        pixels, max_pixels));
  }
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
                                              : Request{.input_ids = read_token_ids(one, key)});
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

int64_t read_max_tokens(Endpoint endpoint, const JsonObject& body, const ServedModel& model) {
  const bool is_chat = endpoint == Endpoint::chat;
  const std::string_view key = body.has("max_completion_tokens") ? "max_completion_tokens" : "max_tokens";
  if (const std::optional<int64_t> given = body.optional<int64_t>(key)) {
    if (*given < 0) body.reject(key, fmt::format("must be 0 or more, not {}", *given));
    if (*given == 0 && is_chat) body.reject(key, "must be at least 1, not 0");
    return *given;
  }
  const int64_t chat_tokens =
      model.session.frontend().defaults().max_tokens.value_or(model.session.plan().limits.max_model_len);
  return model.options.generation.max_tokens.value_or(is_chat ? chat_tokens : kUsualCompletionTokens);
}

}  // namespace

OpenAiRequest OpenAiRequest::read(Endpoint endpoint, std::string_view text, const ServedModel& model) {
  const JsonObject body = open_body(text, model);
  if (endpoint == Endpoint::chat) {
    refuse_other_fields(body, {kReplyFields, kConversationFields, kChatFields});
  } else {
    refuse_other_fields(body, {FieldNames(kReplyFields), FieldNames(kCompletionFields)});
  }
  const JsonObject streaming = body.object("stream_options");
  refuse_other_fields(streaming, {"include_usage"});

  OpenAiRequest request = {.options = read_options(body, model.options.generation),
                           .n = body.count("n", 1, kMaxReplies),
                           .stream = body.get("stream", false),
                           .include_usage = streaming.get("include_usage", false),
                           .echo = body.get("echo", false),
                           .return_token_ids = body.get("return_token_ids", false),
                           .return_tokens_as_token_ids = body.get("return_tokens_as_token_ids", false)};
  if (body.get("best_of", request.n) != request.n) {
    body.reject("best_of", "is not supported unless it equals n");
  }
  read_logprobs(endpoint, body, request);
  GenerationOptions& options = request.options;
  int64_t stop_bytes = 0;
  for (const std::string& stop : options.stop) stop_bytes += std::ssize(stop);
  require_bytes_within(body, "stop", stop_bytes, kMaxStopBytes);
  options.max_tokens = std::nullopt;
  validate(options);

  request.prompts = endpoint == Endpoint::chat ? std::vector{read_conversation(body, options, model)}
                                               : read_prompts(body, model);
  options.max_tokens = read_max_tokens(endpoint, body, model);
  options.return_prompt_ids = request.echo || request.return_token_ids;
  return request;
}

Request read_text_to_tokenize(std::string_view text, const ServedModel& model) {
  const JsonObject body = open_body(text, model);
  if (body.has("messages")) {
    refuse_other_fields(body, {FieldNames(kConversationFields)});
    return read_conversation(body, read_options(body, model.options.generation), model);
  }
  refuse_other_fields(body, {"model", "prompt", "add_special_tokens"});
  return read_raw_text(body, body.required<std::string>("prompt"), model);
}

std::vector<int32_t> read_tokens_to_join(std::string_view text, const ServedModel& model) {
  const JsonObject body = open_body(text, model);
  refuse_other_fields(body, {"model", "tokens"});
  if (!body.has("tokens")) body.reject("tokens", "is missing");
  std::vector<int32_t> ids = read_token_ids(body, "tokens");
  const int64_t count = model.session.model().input_vocabulary_size;
  for (const int32_t id : ids) {
    if (id >= count) {
      body.reject("tokens", fmt::format("holds {}, but the model has ids from 0 to {}", id, count - 1));
    }
  }
  return ids;
}

}  // namespace shoal::server
