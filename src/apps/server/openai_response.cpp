#include "apps/server/openai_response.h"

#include <fmt/format.h>

namespace shoal::server {

OpenAiResponse::OpenAiResponse(const OpenAiRequest& request, const ServedModel& model)
    : request_(request), tokenizer_(model.session.frontend().text().loaded) {
  const bool is_chat = request.endpoint == Endpoint::chat;
  const std::string_view chat_object = request.stream ? "chat.completion.chunk" : "chat.completion";
  heading_ =
      fmt::format(R"("id":"{}-{:016x}","object":"{}","created":{},"model":{})", is_chat ? "chatcmpl" : "cmpl",
                  seed_for({}), is_chat ? chat_object : "text_completion", std::time(nullptr),
                  as_json_string(request.options.lora.value_or(model.name)));
}

ChoiceWriter OpenAiResponse::new_writer(int64_t index) const { return {request_, index, tokenizer_}; }

std::string OpenAiResponse::chunk(std::string_view choice) const {
  return fmt::format(R"({{{},"choices":[{}]{}}})", heading_, choice,
                     request_.include_usage ? R"(,"usage":null)" : "");
}

std::string OpenAiResponse::whole(std::span<const Result> results) const {
  std::string choices;
  for (int64_t index = 0; !request_.stream && index < std::ssize(results); ++index) {
    choices += (index > 0 ? "," : "") + new_writer(index).whole(results[index]);
  }
  return fmt::format(R"({{{},"choices":[{}],"usage":{}}})", heading_, choices, write_usage(results));
}

// A prompt counts once, however many completions it gets.
std::string OpenAiResponse::write_usage(std::span<const Result> results) const {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t decode_tokens = 0;
  for (int64_t index = 0; index < std::ssize(results); ++index) {
    decode_tokens += std::ssize(results[index].token_ids);
    if (index % request_.n > 0) continue;
    prompt_tokens += results[index].prompt_tokens;
    cached_tokens += results[index].cached_tokens;
  }
  return fmt::format(R"({{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}}}})",
                     prompt_tokens, decode_tokens, prompt_tokens + decode_tokens, cached_tokens);
}

}  // namespace shoal::server
