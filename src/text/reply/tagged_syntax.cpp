#include "text/reply/tagged_syntax.h"

#include <utility>

#include "text/grammar/formats.h"
#include "text/reply/call_reader.h"
#include "text/reply/pieces.h"
#include "text/reply/reply_rules.h"
#include "text/strings.h"

namespace shoal {
namespace {

constexpr std::string_view kGapAfterThinking = "\n\n";

enum class Thinking : uint8_t { none, possible, begun };

Thinking thinking_under(const ReplyRules& rules, const ReplyHabits& habits) {
  if (!habits.thinking || (rules.needs_grammar() && !habits.shows_thinking)) return Thinking::none;
  const std::string_view cue = trimmed(rules.cue);
  if (cue.ends_with(habits.thinking->opening)) return Thinking::begun;
  return rules.may_think && !cue.ends_with(habits.thinking->closing) ? Thinking::possible : Thinking::none;
}

class TaggedReader final : public ReplyReader {
 public:
  TaggedReader(const ReplyHabits& habits, std::shared_ptr<const ReplyRules> rules)
      : tags_(habits.thinking.value_or(ThinkingTags())), style_(*habits.calls), rules_(std::move(rules)) {
    constexpr std::array kStarts = {Place::after_thinking, Place::start, Place::thinking};
    place_ = kStarts.at(static_cast<size_t>(thinking_under(*rules_, habits)));
    if (!rules_->is_answer_exact && (rules_->answer || !rules_->tools.empty())) answer_trimmer_.emplace();
  }

  std::string read(std::string_view text, bool is_last, Result& result) override {
    unread_.append(text, is_last);
    while (advance(result)) {
    }
    if (is_last && place_ == Place::calls) add_to_answer(held_);
    return std::exchange(answer_, {});
  }

 private:
  enum class Place : uint8_t { start, thinking, gap, after_thinking, answer, calls, end };

  // Returns false once it needs more text.
  bool advance(Result& result) {
    switch (place_) {
      case Place::start:
        return go_by(unread_.take_after_spaces(tags_.opening), Place::thinking, Place::after_thinking);
      case Place::thinking:
        return read_thinking(result);
      case Place::gap:
        return go_by(unread_.take_prefix(kGapAfterThinking), Place::after_thinking, Place::after_thinking);
      case Place::after_thinking:
        return look_for_first_call();
      case Place::answer:
        return read_answer(result);
      case Place::calls:
        return read_calls(result.tool_calls);
      default:
        return false;
    }
  }

  bool go_by(std::optional<bool> is_found, Place if_found, Place otherwise) {
    if (is_found) place_ = *is_found ? if_found : otherwise;
    return is_found.has_value();
  }

  bool read_thinking(Result& result) {
    const auto [text, mark] = unread_.take_until(std::array{tags_.closing});
    if (!result.reasoning) result.reasoning.emplace();
    *result.reasoning += thinking_trimmer_.pass(text);
    if (mark.empty()) return false;
    if (!rules_->is_answer_exact) answer_trimmer_.emplace();
    place_ = Place::gap;
    return true;
  }

  bool look_for_first_call() {
    const bool is_bare = style_.opening.empty();
    for (const std::string_view start : {is_bare ? "{" : style_.opening, style_.other_opening}) {
      if (start.empty() || rules_->tools.empty()) continue;
      const std::optional<bool> is_found = unread_.take_after_spaces(start);
      if (is_found == false) continue;
      if (!is_found) return false;
      if (is_bare) unread_.put_back(start);
      begin_calls(is_bare ? "" : start);
      return true;
    }
    place_ = Place::answer;
    return true;
  }

  void begin_calls(std::string_view opening) {
    place_ = Place::calls;
    call_reader_ = CallReader::of(style_, *rules_);
    held_ = opening;
    has_new_call_ = false;
  }

  // A constrained answer may hold any mark as text.
  bool read_answer(const Result& result) {
    std::vector<std::string_view> marks;
    const bool has_calls = !result.tool_calls.empty();
    if (!rules_->tools.empty() && (has_calls || !rules_->answer)) {
      marks = {style_.opening, style_.other_opening};
    }
    if (has_calls) marks.push_back(style_.closing);
    std::erase(marks, "");
    const auto [text, mark] = unread_.take_until(marks);
    add_to_answer(text);
    if (!mark.empty() && mark != style_.closing) begin_calls(mark);
    return !mark.empty();
  }

  // What turns out to be no call is part of the answer.
  bool read_calls(std::vector<ToolCall>& calls) {
    size_t taken = 0;
    for (const char c : unread_.text()) {
      const size_t count = calls.size();
      if (!call_reader_->take(c, calls)) {
        add_to_answer(std::exchange(held_, {}));
        place_ = Place::answer;
        break;
      }
      ++taken;
      has_new_call_ |= calls.size() > count;
      if (has_new_call_) {
        held_.clear();
      } else {
        held_ += c;
      }
      if (calls.size() > 1 && !rules_->may_call_several) {
        calls.pop_back();
        place_ = Place::end;
        break;
      }
    }
    unread_.drop(taken);
    return place_ != Place::calls;
  }

  void add_to_answer(const std::string& text) {
    answer_ += answer_trimmer_ ? answer_trimmer_->pass(text) : text;
  }

  ThinkingTags tags_;
  const CallStyle& style_;
  std::shared_ptr<const ReplyRules> rules_;
  Place place_;
  UnreadText unread_;
  Trimmer thinking_trimmer_;
  std::optional<Trimmer> answer_trimmer_;  // an answer that is the whole of a free reply stays as it is
  std::string answer_;                     // that has not been returned
  std::unique_ptr<CallReader> call_reader_;
  std::string held_;  // from the opening on, until that has led to a call
  bool has_new_call_ = false;
};

class TaggedSyntax final : public ReplySyntax {
 public:
  explicit TaggedSyntax(const ReplyHabits& habits) : habits_(habits) {}

  std::vector<std::string> marks() const override {
    const CallStyle& style = *habits_.calls;
    const ThinkingTags thinking = habits_.thinking.value_or(ThinkingTags());
    std::vector<std::string> marks;
    for (const std::string_view mark :
         {thinking.opening, thinking.closing, style.opening, style.closing, style.after_name,
          style.tags.before_key, style.tags.after_key, style.tags.before_value, style.tags.after_value}) {
      if (!mark.empty()) marks.emplace_back(mark);
    }
    if (style.body == CallStyle::Body::named_json) marks.emplace_back("[CALL_ID]");
    return marks;
  }

  bool shows_tools() const override { return habits_.shows_tools; }

  OrderedJson grammar(const ReplyRules& rules) const override {
    using formats::literal;
    using formats::sequence;
    const OrderedJson body = answer_or_calls(rules);
    // Most tokenizers start a word with its space.
    const OrderedJson lead = rules.is_answer_exact ? literal("") : formats::regex(" ?");
    const Thinking thinking = thinking_under(rules, habits_);
    if (!habits_.thinking || thinking == Thinking::none) return sequence({lead, body});
    const std::string closing(habits_.thinking->closing);
    const OrderedJson thought =
        sequence({formats::text_without({closing}), literal(closing),
                  rules.is_answer_exact ? literal(kGapAfterThinking) : formats::regex(R"([ \n]{0,2})")});
    if (thinking == Thinking::begun) return sequence({thought, body});
    const OrderedJson opened =
        sequence({formats::regex(R"([ \n]?)"), literal(habits_.thinking->opening), thought});
    return sequence({formats::one_of({opened, lead}), body});
  }

  std::unique_ptr<ReplyReader> reader(std::shared_ptr<const ReplyRules> rules) const override {
    return std::make_unique<TaggedReader>(habits_, std::move(rules));
  }

 private:
  OrderedJson answer_or_calls(const ReplyRules& rules) const {
    if (rules.tools.empty()) return rules.answer.value_or(formats::text_without({}));
    const CallStyle& style = *habits_.calls;
    OrderedJson calls = style.grammar(rules);
    if (rules.must_call) return calls;
    if (rules.answer) return formats::one_of({calls, *rules.answer});
    if (style.opening.empty()) {
      return formats::one_of(
          {calls, formats::sequence({formats::regex(R"([^{\s])"), formats::text_without({})})});
    }
    std::vector<std::string> openings = {std::string(style.opening), std::string(style.other_opening)};
    std::erase(openings, "");
    return formats::sequence({formats::text_without(openings), formats::optional(calls)});
  }

  ReplyHabits habits_;
};

}  // namespace

std::unique_ptr<const ReplySyntax> make_tagged_syntax(const ReplyHabits& habits) {
  return std::make_unique<TaggedSyntax>(habits);
}

}  // namespace shoal
