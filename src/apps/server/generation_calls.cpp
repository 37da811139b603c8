#include "apps/server/generation_calls.h"

#include <nlohmann/json.hpp>

#include <map>

#include "apps/server/openai_response.h"
#include "apps/server/sequences.h"
#include "engine/result_json.h"

namespace shoal::server {
namespace {

class GenerationCall : public Call {
 public:
  GenerationCall(Endpoint endpoint, std::string body, const ServedModel& model)
      : request_{.endpoint = endpoint}, body_(std::move(body)), model_(model) {}

  Effort read() final {
    request_ = OpenAiRequest::read(request_.endpoint, std::exchange(body_, {}), model_);
    if (!request_.prompts.front().images.empty()) return Effort::images;
    return may_need_grammar(request_.options) ? Effort::grammar : Effort::little;
  }

  int64_t prepare(Outbox& outbox) final {
    sequences_ = std::make_unique<Sequences>(request_, model_);
    if (request_.stream) outbox.send_event("");
    return sequences_->count();
  }

  PreparedRequest take_sequence(int64_t index) final { return sequences_->take(index); }

 protected:
  const OpenAiRequest& request() const { return request_; }
  const ServedModel& model() const { return model_; }

 private:
  OpenAiRequest request_;
  std::string body_;
  const ServedModel& model_;
  std::unique_ptr<Sequences> sequences_;
};

class OpenAiCall final : public GenerationCall {
 public:
  using GenerationCall::GenerationCall;

  void report(const Progress& progress, Outbox& outbox) override {
    const auto& [index, text, so_far, is_last] = progress;
    if (!request().stream) return;
    const auto [writer, is_new] = writers_.try_emplace(index, response().new_writer(index));
    // Clients time the first token by the first chunk that has choices.
    if (is_new && request().endpoint == Endpoint::chat) {
      outbox.send_event(response().chunk(writer->second.opening_chunk()));
    }
    if (!is_last && text.empty() && !writer->second.has_more_than_text(*so_far)) return;
    outbox.send_event(response().chunk(writer->second.chunk(text, *so_far, is_last)));
    if (is_last) writers_.erase(writer);
  }

  Response conclude(const std::vector<Result>& results) override {
    if (request().stream && !request().include_usage) return {};
    return {.body = response().whole(results)};
  }

 private:
  const OpenAiResponse& response() { return response_ ? *response_ : response_.emplace(request(), model()); }

  std::optional<OpenAiResponse> response_;
  std::map<int64_t, ChoiceWriter> writers_;  // of the choices that are streaming
};

// A stream has an event for what each step adds, and ends with the whole result.
class NativeCall final : public GenerationCall {
 public:
  using GenerationCall::GenerationCall;

  void report(const Progress& progress, Outbox& outbox) override {
    if (!request().stream) return;
    const Result& so_far = *progress.so_far;
    auto& [tokens, reasoning_bytes] = sent_[progress.index];
    OrderedJson event = {{"index", progress.index},
                         {"text", progress.text},
                         {"token_ids", std::span(so_far.token_ids).subspan(tokens)}};
    tokens = so_far.token_ids.size();
    if (so_far.reasoning) {
      event["reasoning"] = so_far.reasoning->substr(reasoning_bytes);
      reasoning_bytes = so_far.reasoning->size();
    }
    outbox.send_event(to_text(event));
  }

  Response conclude(const std::vector<Result>& results) override {
    return {.body = to_text(result_fields(results, request().options.logprobs))};
  }

 private:
  struct Sent {
    size_t tokens = 0;
    size_t reasoning_bytes = 0;
  };
  std::map<int64_t, Sent> sent_;
};

}  // namespace

std::unique_ptr<Call> make_chat_call(std::string body, const ServedModel& model) {
  return std::make_unique<OpenAiCall>(Endpoint::chat, std::move(body), model);
}

std::unique_ptr<Call> make_completion_call(std::string body, const ServedModel& model) {
  return std::make_unique<OpenAiCall>(Endpoint::completions, std::move(body), model);
}

std::unique_ptr<Call> make_native_call(std::string body, const ServedModel& model) {
  return std::make_unique<NativeCall>(Endpoint::native, std::move(body), model);
}

}  // namespace shoal::server
