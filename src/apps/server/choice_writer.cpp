#include "apps/server/choice_writer.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/result_json.h"
#include "text/strings.h"
#include "text/utf8.h"

namespace shoal::server {
namespace {

std::span<const TokenLogprob> row_of(const std::vector<std::vector<TokenLogprob>>& rows, size_t row) {
  return row < rows.size() ? rows[row] : std::span<const TokenLogprob>();
}

OrderedJson no_logprobs_yet(Endpoint endpoint) {
  const OrderedJson none = OrderedJson::array();
  if (endpoint == Endpoint::chat) return {{"content", none}};
  return {{"tokens", none}, {"token_logprobs", none}, {"top_logprobs", none}, {"text_offset", none}};
}

}  // namespace

ChoiceWriter::ChoiceWriter(const OpenAiRequest& request, int64_t index, const Tokenizer* tokenizer)
    : endpoint_(request.endpoint), request_(request), index_(index), tokenizer_(tokenizer) {}

std::string ChoiceWriter::whole(const Result& result) {
  return to_text(write(result.text, result, /*is_last=*/true));
}

std::string ChoiceWriter::opening_chunk() const {
  return fmt::format(
      R"({{"index":{},"delta":{{"role":"assistant","content":""}},"logprobs":null,"finish_reason":null}})",
      index_);
}

std::string ChoiceWriter::chunk(std::string_view text, const Result& so_far, bool is_last) {
  return to_text(write(text, so_far, is_last));
}

bool ChoiceWriter::has_more_than_text(const Result& so_far) const {
  const std::vector<ToolCall>& calls = so_far.tool_calls;
  return request_.logprobs || request_.return_token_ids ||
         (so_far.reasoning && so_far.reasoning->size() > reasoning_written_) ||
         calls.size() > arguments_written_.size() ||
         (!calls.empty() && calls.back().arguments.size() > arguments_written_.back());
}

// Of a stream, what is new of it.
OrderedJson ChoiceWriter::write_message(std::string_view text, const Result& result) {
  OrderedJson message;
  if (!request_.stream) message["role"] = "assistant";
  message["content"] = text;
  if (result.reasoning && result.reasoning->size() > reasoning_written_) {
    // vLLM has the first name, and DeepSeek's API and SGLang the second.
    message["reasoning"] = result.reasoning->substr(reasoning_written_);
    message["reasoning_content"] = OrderedJson(message["reasoning"]);
    reasoning_written_ = result.reasoning->size();
  }
  for (size_t index = 0; index < result.tool_calls.size(); ++index) {
    const ToolCall& call = result.tool_calls[index];
    const bool is_new = index == arguments_written_.size();
    if (!is_new && call.arguments.size() == arguments_written_[index]) continue;
    OrderedJson written =
        is_new ? to_openai_form(call)
               : OrderedJson{{"function", {{"arguments", call.arguments.substr(arguments_written_[index])}}}};
    if (request_.stream) written["index"] = index;
    message["tool_calls"].push_back(std::move(written));
    (is_new ? arguments_written_.emplace_back() : arguments_written_[index]) = call.arguments.size();
  }
  if (text.empty() && message.contains("tool_calls")) message["content"] = nullptr;
  return message;
}

OrderedJson ChoiceWriter::write(std::string_view text, const Result& result, bool is_last) {
  const bool is_first = !std::exchange(has_begun_, true);
  OrderedJson logprobs = request_.logprobs ? no_logprobs_yet(endpoint_) : nullptr;
  OrderedJson choice = {{"index", index_}};
  if (endpoint_ == Endpoint::completions) {
    const std::string prompt = is_first && request_.echo ? echo_prompt(result, logprobs) : "";
    if (is_first) {
      restart_offsets(std::ssize(code_points_of(prompt)), request_.options.skip_special_tokens,
                      /*continues=*/true);
    }
    choice["text"] = prompt + std::string(text);
  } else {
    choice[request_.stream ? "delta" : "message"] = write_message(text, result);
  }

  const std::span ids = std::span(result.token_ids).subspan(tokens_written_);
  for (size_t i = tokens_written_; request_.logprobs && i < result.token_ids.size(); ++i) {
    if (endpoint_ == Endpoint::chat) {
      add_to_chat({result.token_ids[i], result.logprobs[i]}, row_of(result.top_logprobs, i), logprobs);
    } else {
      add_to_completion(result.token_ids[i], result.logprobs[i], row_of(result.top_logprobs, i), logprobs);
    }
  }
  tokens_written_ = result.token_ids.size();
  choice["logprobs"] = std::move(logprobs);
  choice["finish_reason"] = is_last ? OrderedJson(name_of(result.finish_reason)) : nullptr;

  if (request_.return_token_ids) {
    if (is_first) choice["prompt_token_ids"] = result.prompt_token_ids;
    choice["token_ids"] = std::vector(ids.begin(), ids.end());
  }
  if (is_last) add_points(result, choice);
  return choice;
}

std::string ChoiceWriter::echo_prompt(const Result& result, OrderedJson& logprobs) {
  const std::optional<std::string>& given = request_.prompts[index_ / request_.n].prompt;
  const std::vector<int32_t>& ids = result.prompt_token_ids;
  // A text lacks the special tokens that were put around it.
  restart_offsets(0, /*skip_special_tokens=*/given.has_value(), /*continues=*/false);
  for (size_t i = 0; request_.logprobs && i < ids.size(); ++i) {
    if (i == 0) {
      add_to_completion(ids[i], std::nullopt, {}, logprobs);
    } else {
      add_to_completion(ids[i], result.prompt_logprobs[i - 1], row_of(result.prompt_top_logprobs, i - 1),
                        logprobs);
    }
  }
  if (given) return *given;
  return tokenizer_ != nullptr ? tokenizer_->decode(ids, /*skip_special_tokens=*/false) : "";
}

void ChoiceWriter::restart_offsets(int64_t offset, bool skip_special_tokens, bool continues) {
  offset_ = offset;
  if (request_.logprobs && tokenizer_ != nullptr) {
    measurer_.emplace(*tokenizer_, skip_special_tokens, continues);
  }
}

void ChoiceWriter::add_to_chat(TokenLogprob token, std::span<const TokenLogprob> best,
                               OrderedJson& logprobs) const {
  const auto describe = [&](TokenLogprob it) -> OrderedJson {
    const std::string bytes = tokenizer_ != nullptr ? tokenizer_->bytes_of(it.id) : "";
    return {{"token", name_of_token(it.id)},
            {"logprob", shortest(it.logprob)},
            {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  OrderedJson& rivals = logprobs["content"].emplace_back(describe(token))["top_logprobs"] =
      OrderedJson::array();
  for (const TokenLogprob& rival : best) rivals.push_back(describe(rival));
}

void ChoiceWriter::add_to_completion(int32_t id, std::optional<float> logprob,
                                     std::span<const TokenLogprob> best, OrderedJson& logprobs) {
  const std::string name = name_of_token(id);
  // Of two tokens with one name, the likelier stays.
  OrderedJson rivals;
  for (const TokenLogprob& rival : best) rivals.emplace(name_of_token(rival.id), shortest(rival.logprob));
  if (logprob) rivals.emplace(name, shortest(*logprob));

  logprobs["tokens"].push_back(name);
  logprobs["token_logprobs"].push_back(logprob ? OrderedJson(shortest(*logprob)) : nullptr);
  logprobs["top_logprobs"].push_back(std::move(rivals));
  logprobs["text_offset"].push_back(offset_);
  if (measurer_) offset_ += std::ssize(code_points_of(measurer_->push(id)));
}

std::string ChoiceWriter::name_of_token(int32_t id) const {
  std::string bytes =
      tokenizer_ == nullptr || request_.return_tokens_as_token_ids ? "" : tokenizer_->bytes_of(id);
  if (bytes.empty()) return fmt::format("token_id:{}", id);
  if (valid_utf8_length(bytes) == bytes.size()) return bytes;
  std::string name = "bytes:";
  for (const char byte : bytes) name += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return name;
}

}  // namespace shoal::server
