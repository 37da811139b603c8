#include "models/gpt_oss/harmony.h"

#include <algorithm>
#include <array>
#include <utility>

#include "models/interface/chat_format.h"
#include "text/grammar/formats.h"
#include "text/reply/pieces.h"
#include "text/reply/reply_rules.h"

namespace shoal {
namespace {

constexpr std::string_view kStart = "<|start|>";
constexpr std::string_view kChannel = "<|channel|>";
constexpr std::string_view kMessage = "<|message|>";
constexpr std::string_view kEnd = "<|end|>";
constexpr std::array kMarks = {kStart, kChannel, kMessage, kEnd};
constexpr std::string_view kTurn = "<|start|>assistant";
constexpr std::string_view kRecipient = " to=";
constexpr std::string_view kFunction = "to=functions.";

// A turn is a run of messages, each with a header that names its channel and perhaps a function. What comes
// before any mark is on no channel, and counts as the answer.
class HarmonyReader final : public ReplyReader {
 public:
  explicit HarmonyReader(std::shared_ptr<const ReplyRules> rules) : rules_(std::move(rules)) {
    // The prompt may have opened a channel already.
    const size_t turn = rules_->cue.rfind(kTurn);
    if (turn != std::string::npos) unread_.append(rules_->cue.substr(turn + kTurn.size()), /*is_last=*/false);
  }

  std::string read(std::string_view text, bool is_last, Result& result) override {
    unread_.append(text, is_last);
    if (place_ == Place::start) {
      const std::optional<bool> has_recipient = unread_.take_prefix(kRecipient);
      if (!has_recipient) return {};
      place_ = *has_recipient ? Place::header : Place::before_marks;
      if (*has_recipient) header_ = kRecipient;
    }
    std::string answer;
    while (true) {
      // A grammar ends the turn with this message, whose strings may hold any mark as text.
      const bool is_constrained =
          (place_ == Place::answer && rules_->answer) || (place_ == Place::call && rules_->needs_grammar());
      const auto [span, mark] =
          unread_.take_until(std::span(kMarks).first(is_constrained ? 0 : kMarks.size()));
      if (place_ == Place::header) header_ += span;
      if (place_ == Place::thinking) result.reasoning = std::move(result.reasoning).value_or("") + span;
      if (place_ == Place::call) result.tool_calls.back().arguments += span;
      if (place_ == Place::answer || place_ == Place::before_marks) answer += span;
      if (mark.empty()) return answer;
      follow(mark, result);
    }
  }

 private:
  enum class Place : uint8_t { start, before_marks, header, answer, thinking, call };

  void follow(std::string_view mark, Result& result) {
    if (mark != kMessage) {
      header_ = mark == kChannel ? header_ + std::string(mark) : "";
      place_ = Place::header;
      return;
    }
    const std::string header = std::exchange(header_, {});
    const size_t function = header.find(kFunction);
    const bool may_call = !rules_->tools.empty() && (result.tool_calls.empty() || rules_->may_call_several);
    if (function != std::string::npos && may_call) {
      const std::string rest = header.substr(function + kFunction.size());
      result.tool_calls.push_back({.name = rest.substr(0, rest.find_first_of(" <"))});
      place_ = Place::call;
    } else if (header.find(kChannel) == std::string::npos ||
               header.find("<|channel|>final") != std::string::npos) {
      place_ = Place::answer;
    } else {
      if (result.reasoning) *result.reasoning += '\n';
      place_ = Place::thinking;
    }
  }

  std::shared_ptr<const ReplyRules> rules_;
  UnreadText unread_;
  Place place_ = Place::start;
  std::string header_;
};

class HarmonySyntax final : public ReplySyntax {
 public:
  explicit HarmonySyntax(bool shows_tools) : shows_tools_(shows_tools) {}

  std::vector<std::string> marks() const override {
    std::vector<std::string> marks(kMarks.begin(), kMarks.end());
    marks.emplace_back("<|constrain|>");
    return marks;
  }

  bool shows_tools() const override { return shows_tools_; }

  // The turn's stop token ends its last message.
  OrderedJson grammar(const ReplyRules& rules) const override {
    using formats::literal;
    using formats::sequence;
    std::vector<OrderedJson> endings;
    if (!rules.must_call) {
      endings.push_back(
          sequence({literal("<|channel|>final"), formats::optional(literal(" <|constrain|>json")),
                    literal(kMessage), rules.answer.value_or(formats::text_without(marks()))}));
    }
    for (const Tool& tool : rules.tools) {
      // As the model writes a call, and as its template does.
      const OrderedJson header =
          formats::one_of({literal("<|channel|>commentary to=functions." + tool.name + " <|constrain|>json"),
                           literal(" to=functions." + tool.name + "<|channel|>commentary json")});
      endings.push_back(sequence({header, literal(kMessage), rules.arguments_of(tool)}));
    }
    const OrderedJson thought = sequence({literal("<|channel|>analysis<|message|>"),
                                          formats::text_without(marks()), literal(kEnd), literal(kTurn)});
    return sequence({rules.may_think ? formats::optional(thought) : literal(""), formats::one_of(endings)});
  }

  std::unique_ptr<ReplyReader> reader(std::shared_ptr<const ReplyRules> rules) const override {
    return std::make_unique<HarmonyReader>(std::move(rules));
  }

 private:
  bool shows_tools_;
};

class HarmonyFormat final : public ChatFormat {
 public:
  HarmonyFormat(std::string family, const TextFiles& text)
      : ChatFormat(std::move(family), text),
        has_marks_(text.loaded != nullptr && std::ranges::all_of(kMarks, [&](std::string_view it) {
                     return text.loaded->find(it).has_value();
                   })) {}

  // <|end|> ends a message, which need not end the turn.
  std::vector<int32_t> stop_ids() const override {
    std::vector<int32_t> ids = ChatFormat::stop_ids();
    if (!has_marks_) return ids;
    std::erase(ids, text().id_of(kEnd));
    if (const std::optional<int32_t> call = text().tokenizer().find("<|call|>")) ids.push_back(*call);
    return ids;
  }

  std::string answer_cue() const override { return has_marks_ ? "<|channel|>final<|message|>" : ""; }

  std::unique_ptr<const ReplySyntax> reply_syntax() const override {
    std::unique_ptr<const ReplySyntax> tagged = ChatFormat::reply_syntax();
    if (!has_marks_) return tagged;
    return std::make_unique<HarmonySyntax>(tagged->shows_tools());
  }

 private:
  bool has_marks_;
};

}  // namespace

std::unique_ptr<PromptFormat> make_harmony_format(std::string family, const TextFiles& text) {
  return std::make_unique<HarmonyFormat>(std::move(family), text);
}

}  // namespace shoal
