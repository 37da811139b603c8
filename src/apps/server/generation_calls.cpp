#include "apps/server/generation_calls.h"

#include <fmt/format.h>

#include <map>

#include "apps/server/choice_writer.h"
#include "base/error.h"

namespace shoal::server {
namespace {

class GenerationCall final : public Call {
 public:
  GenerationCall(Endpoint endpoint, std::string body, const ServedModel& model)
      : endpoint_(endpoint), body_(std::move(body)), model_(model), frontend_(model.session.frontend()) {}

  bool read() override {
    request_ = OpenAiRequest::read(endpoint_, std::exchange(body_, {}), model_);
    return !request_.prompts.front().images.empty();
  }

  int64_t prepare(Outbox& outbox) override {
    for (Request& request : request_.prompts) {
      const auto make_prompt = [&] {
        prompts_.push_back(frontend_.make_prompt(request));
        // So that none of its completions can fail later.
        frontend_.prepare_completion(prompts_.back(), request_.options, {});
      };
      if (request_.prompts.size() == 1) {
        make_prompt();
      } else {
        blaming(fmt::format("prompt[{}]", prompts_.size()), make_prompt);
      }
      request.images.clear();
    }
    heading_ = write_heading();
    if (request_.stream) outbox.send_event("");
    if (request_.options.seed && !request_.has_own_seed) {
      first_seed_ = model_.seeds_dealt.fetch_add(std::ssize(prompts_));
    }
    return std::ssize(prompts_) * request_.n;
  }

  PreparedRequest take_sequence(int64_t index) override {
    const int64_t completion = index % request_.n;
    GenerationOptions options = request_.options;
    if (first_seed_ && options.seed) {
      options.seed = seed_within_run(*options.seed, std::to_string(*first_seed_ + (index / request_.n)));
    }
    if (request_.stream) writers_.emplace(index, new_writer(index));
    // The last completion takes the prompt itself, so that its images go as soon as they have been used.
    Prompt& prompt = prompts_[index / request_.n];
    return frontend_.prepare_completion(completion + 1 == request_.n ? std::move(prompt) : prompt,
                                        std::move(options), {.sample = completion, .continues = !is_chat()});
  }

  void report(const Progress& progress, Outbox& outbox) override {
    const auto& [index, text, so_far, is_last] = progress;
    if (!request_.stream) return;
    ChoiceWriter& writer = writers_.at(index);
    // Clients time the first token by the first chunk that has choices.
    if (is_chat() && !writer.has_opened()) send(writer.opening_chunk(), outbox);
    if (text.empty() && !is_last && !request_.logprobs && !request_.return_token_ids) return;
    send(writer.chunk(text, *so_far, is_last), outbox);
    if (is_last) writers_.erase(index);
  }

  Response conclude(const std::vector<Result>& results) override {
    if (request_.stream && !request_.include_usage) return {};
    std::string choices;
    for (int64_t index = 0; !request_.stream && index < std::ssize(results); ++index) {
      choices += (index > 0 ? "," : "") + new_writer(index).whole(results[index]);
    }
    return {.body =
                fmt::format(R"({{{},"choices":[{}],"usage":{}}})", heading_, choices, write_usage(results))};
  }

 private:
  bool is_chat() const { return endpoint_ == Endpoint::chat; }

  ChoiceWriter new_writer(int64_t index) const {
    return {endpoint_, request_, index, frontend_.text().loaded};
  }

  std::string write_heading() const {
    const std::string_view chat_object = request_.stream ? "chat.completion.chunk" : "chat.completion";
    return fmt::format(R"("id":"{}-{:016x}","object":"{}","created":{},"model":{})",
                       is_chat() ? "chatcmpl" : "cmpl", seed_for({}),
                       is_chat() ? chat_object : "text_completion", std::time(nullptr),
                       as_json_string(request_.options.lora.value_or(model_.name)));
  }

  // A prompt counts once, however many completions it gets.
  std::string write_usage(const std::vector<Result>& results) const {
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

  void send(std::string_view choice, Outbox& outbox) const {
    outbox.send_event(fmt::format(R"({{{},"choices":[{}]{}}})", heading_, choice,
                                  request_.include_usage ? R"(,"usage":null)" : ""));
  }

  Endpoint endpoint_;
  std::string body_;
  const ServedModel& model_;
  const Frontend& frontend_;
  OpenAiRequest request_;
  std::vector<Prompt> prompts_;
  std::optional<int64_t> first_seed_;        // its first prompt's number among those that --seed has seeded
  std::string heading_;                      // the fields that every chunk repeats
  std::map<int64_t, ChoiceWriter> writers_;  // of the choices that are streaming
};

}  // namespace

std::unique_ptr<Call> make_chat_call(std::string body, const ServedModel& model) {
  return std::make_unique<GenerationCall>(Endpoint::chat, std::move(body), model);
}

std::unique_ptr<Call> make_completion_call(std::string body, const ServedModel& model) {
  return std::make_unique<GenerationCall>(Endpoint::completions, std::move(body), model);
}

}  // namespace shoal::server
