#include "models/gpt_oss/harmony.h"

#include <algorithm>
#include <ranges>

#include "models/interface/chat_format.h"
#include "text/strings.h"

namespace shoal {
namespace {

struct HarmonyMarks {
  int32_t start = 0;
  int32_t channel = 0;
  int32_t message = 0;
  int32_t end = 0;
};

// Follows a turn token by token. What comes before any mark is on no channel, and counts as the answer.
class FinalChannel {
 public:
  FinalChannel(const Tokenizer& tokenizer, const HarmonyMarks& marks)
      : tokenizer_(&tokenizer), marks_(marks) {}

  // Whether the token is text of the answer.
  bool operator()(int32_t token) {
    if (token == marks_.start || token == marks_.end) {
      place_ = Place::header;
      channel_.clear();
    } else if (token == marks_.channel) {
      place_ = Place::channel_name;
      channel_.clear();
    } else if (token == marks_.message) {
      place_ =
          channel_.empty() || trimmed(channel_).starts_with("final") ? Place::answer : Place::other_message;
    } else if (place_ == Place::channel_name) {
      channel_ += tokenizer_->bytes_of(token);
    } else {
      return place_ == Place::answer;
    }
    return false;
  }

 private:
  enum class Place : uint8_t { answer, header, channel_name, other_message };

  const Tokenizer* tokenizer_;
  HarmonyMarks marks_;
  Place place_ = Place::answer;
  std::string channel_;
};

class HarmonyFormat final : public ChatFormat {
 public:
  HarmonyFormat(std::string family, const TextFiles& text) : ChatFormat(std::move(family), text) {
    if (text.loaded == nullptr) return;
    const std::optional<int32_t> start = text.loaded->find("<|start|>");
    const std::optional<int32_t> channel = text.loaded->find("<|channel|>");
    const std::optional<int32_t> message = text.loaded->find("<|message|>");
    const std::optional<int32_t> end = text.loaded->find("<|end|>");
    if (start && channel && message && end) marks_ = {*start, *channel, *message, *end};
  }

  // <|end|> ends a message, which need not end the turn.
  std::vector<int32_t> stop_ids() const override {
    std::vector<int32_t> ids = ChatFormat::stop_ids();
    if (marks_) std::erase(ids, marks_->end);
    return ids;
  }

  std::string answer_cue() const override { return marks_ ? "<|channel|>final<|message|>" : ""; }

  OutputParser output_parser(const Prompt& prompt, const GenerationOptions& options) const override {
    if (!marks_ || options.raw || !options.skip_special_tokens) return {};
    // The prompt may have opened a channel already.
    FinalChannel filter(text().tokenizer(), *marks_);
    const auto after_start = std::ranges::find(std::views::reverse(prompt.token_ids), marks_->start).base();
    std::for_each(after_start, prompt.token_ids.end(), std::ref(filter));
    return {.shows = filter};
  }

 private:
  std::optional<HarmonyMarks> marks_;  // absent if the tokenizer lacks any
};

}  // namespace

std::unique_ptr<PromptFormat> make_harmony_format(std::string family, const TextFiles& text) {
  return std::make_unique<HarmonyFormat>(std::move(family), text);
}

}  // namespace shoal
