#include "apps/cli/openai_batch.h"

#include <nlohmann/json.hpp>

#include "apps/server/openai_response.h"
#include "apps/server/sequences.h"
#include "engine/request_keys.h"

namespace shoal::cli {
namespace {

server::Endpoint endpoint_of(const JsonObject& line) {
  const auto url = line.required<std::string>("url");
  if (url.ends_with("/chat/completions")) return server::Endpoint::chat;
  if (url.ends_with("/completions")) return server::Endpoint::completions;
  line.reject("url", fmt::format("is {}, but must be /v1/chat/completions or /v1/completions", url));
}

}  // namespace

// Beside a prompt, these keys are the user's data.
bool OpenAiBatchLine::is_one(const JsonObject& line) {
  const auto has = [&](std::string_view key) { return line.has(key); };
  return (has("custom_id") || (has("body") && has("url"))) && !has_messages_or_ids(line.json()) &&
         std::ranges::none_of(spellings_of("prompt"), has);
}

bool OpenAiBatchLine::resembles_one(std::string_view broken_line) {
  return broken_line.find("custom_id") != std::string_view::npos;
}

OpenAiBatchLine::OpenAiBatchLine(const JsonObject& line, const server::ServedModel& model, const Path& folder)
    : model_(model) {
  try {
    if (!line.has("custom_id")) line.reject("custom_id", "is missing");
    custom_id_ = line.json().at("custom_id").dump();
    if (line.get<std::string>("method", "POST") != "POST") line.reject("method", "must be POST");
    request_ = server::OpenAiRequest::read_from_file(endpoint_of(line), line.required<JsonObject>("body"),
                                                     model, folder);
  } catch (const InputError& error) {
    refusal_ = server::Refusal::of(error);
    if (!refusal_->message.starts_with(line.origin())) refusal_->message.insert(0, line.origin() + ": ");
  }
}

OpenAiBatchLine::OpenAiBatchLine(const InputError& error, const server::ServedModel& model)
    : model_(model), refusal_(server::Refusal::of(error)) {}

std::vector<std::string> OpenAiBatchLine::images() const {
  return request_.prompts.empty() ? std::vector<std::string>() : request_.prompts.front().images;
}

void OpenAiBatchLine::seed_unless_seeded(int64_t seed) {
  if (!std::exchange(request_.has_own_seed, true)) request_.options.seed = seed;
}

std::vector<PreparedRequest> OpenAiBatchLine::prepare() {
  server::Sequences sequences(request_, model_);
  std::vector<PreparedRequest> prepared;
  while (std::ssize(prepared) < sequences.count()) prepared.push_back(sequences.take(std::ssize(prepared)));
  return prepared;
}

std::string OpenAiBatchLine::write_answer(int64_t index, std::span<const Result> results) const {
  return write_line(index, {.body = server::OpenAiResponse(request_, model_).whole(results)}, "null");
}

// OpenAI puts an error into the response, and vLLM beside it. Programs look in either place.
std::string OpenAiBatchLine::write_failure(int64_t index, const std::string& message) const {
  return write_line(index, refusal_.value_or(server::Refusal{400, message}).to_json(),
                    to_text({{"code", "invalid_request"}, {"message", message}}));
}

std::string OpenAiBatchLine::write_line(int64_t index, const server::Response& response,
                                        const std::string& error) const {
  return fmt::format(
      R"({{"id":"batch_req_{0}","custom_id":{1},"response":{{"status_code":{2},"request_id":"req_{0}","body":{3}}},"error":{4}}})",
      index, custom_id_, response.status, response.body, error);
}

}  // namespace shoal::cli
