#include "apps/server/tokenizer_calls.h"

#include <fmt/ranges.h>

#include "apps/server/openai_request.h"

namespace shoal::server {
namespace {

class TokenizerCall final : public Call {
 public:
  enum class Direction : uint8_t { to_tokens, to_text };

  TokenizerCall(Direction direction, std::string body, const ServedModel& model)
      : direction_(direction), body_(std::move(body)), model_(model), frontend_(model.session.frontend()) {}

  Effort read() override {
    const std::string body = std::exchange(body_, {});
    request_ = direction_ == Direction::to_tokens ? read_text_to_tokenize(body, model_)
                                                  : Request{.input_ids = read_tokens_to_join(body, model_)};
    return request_.images.empty() ? Effort::little : Effort::images;
  }

  int64_t prepare(Outbox& /*outbox*/) override {
    if (request_.prompt || !request_.messages.empty()) request_.input_ids = frontend_.tokenize(request_);
    const std::vector<int32_t>& ids = request_.input_ids;
    if (direction_ == Direction::to_text) {
      const std::string text = frontend_.text().tokenizer().decode(ids, /*skip_special_tokens=*/false);
      answer_ = fmt::format(R"({{"prompt":{}}})", as_json_string(text));
    } else {
      answer_ = fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}]}})", ids.size(),
                            model_.session.plan().limits.max_model_len, fmt::join(ids, ","));
    }
    return 0;
  }

  PreparedRequest take_sequence(int64_t /*index*/) override { return {}; }  // it has none
  Response conclude(const std::vector<Result>& /*results*/) override { return {.body = std::move(answer_)}; }

 private:
  Direction direction_;
  std::string body_;
  const ServedModel& model_;
  const Frontend& frontend_;
  Request request_;
  std::string answer_;
};

}  // namespace

std::unique_ptr<Call> make_tokenize_call(std::string body, const ServedModel& model) {
  return std::make_unique<TokenizerCall>(TokenizerCall::Direction::to_tokens, std::move(body), model);
}

std::unique_ptr<Call> make_detokenize_call(std::string body, const ServedModel& model) {
  return std::make_unique<TokenizerCall>(TokenizerCall::Direction::to_text, std::move(body), model);
}

}  // namespace shoal::server
