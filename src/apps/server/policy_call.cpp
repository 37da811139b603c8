#include "apps/server/policy_call.h"

#include <utility>

namespace shoal::server {
namespace {

class PolicyCall final : public Call {
 public:
  explicit PolicyCall(std::unique_ptr<PolicyMessage> message) : message_(std::move(message)) {}

  Effort read() override { return message_->asks_for_actions() ? Effort::images : Effort::little; }

  int64_t prepare(Outbox& /*outbox*/) override {
    sequences_ = message_->prepare();
    return std::ssize(sequences_);
  }

  PreparedRequest take_sequence(int64_t index) override { return std::move(sequences_[index]); }
  Response conclude(const std::vector<Result>& results) override { return binary(message_->answer(results)); }
  Response word(const Refusal& refusal) const override { return binary(message_->refuse(refusal.message)); }

 private:
  static Response binary(std::string body) {
    return {.body = std::move(body), .content_type = "application/octet-stream"};
  }

  std::unique_ptr<PolicyMessage> message_;
  std::vector<PreparedRequest> sequences_;
};

}  // namespace

std::unique_ptr<Call> make_policy_call(std::unique_ptr<PolicyMessage> message) {
  return std::make_unique<PolicyCall>(std::move(message));
}

}  // namespace shoal::server
