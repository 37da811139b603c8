#include "engine/completion.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/digest.h"
#include "base/random.h"
#include "text/grammar/matcher.h"

namespace shoal {

std::string too_many_top_logprobs() {
  return fmt::format("top_logprobs asks for more than the limit of {} entries in one result",
                     kMaxTopLogprobsInResult);
}

Completion::Completion(const Prompt& prompt, const GenerationOptions& options, Ending ending, Reading reading)
    : ending_(std::move(ending)),
      reading_(std::move(reading)),
      history_(short_digest_of({reinterpret_cast<const char*>(prompt.token_ids.data()),
                                std::span(prompt.token_ids).size_bytes()})),
      stop_strings_(ending_.stop_strings),
      min_tokens_(options.min_tokens.value_or(0)),
      is_complete_(ending_.max_tokens + ending_.scored_tokens == 0) {
  if (options.stop_repeats) loop_detector_.emplace(*options.stop_repeats);
  result_.prompt_tokens = std::ssize(prompt.token_ids);
  if (options.return_prompt_ids) result_.prompt_token_ids = prompt.token_ids;
}

std::string Completion::fail_with(std::string error) {
  is_complete_ = true;
  result_ = {.error = std::move(error)};
  return {};
}

std::string Completion::add(const Sample& sample) {
  if (!sample.is_finite) {
    return fail_with(fmt::format("the logits for {} are NaN or infinite; the weights may be damaged",
                                 sample.is_sampled
                                     ? fmt::format("token {} of the completion", result_.token_ids.size() + 1)
                                     : "the prompt"));
  }
  if (std::ssize(result_.token_ids) * std::ssize(sample.top_logprobs) > kMaxTopLogprobsInResult) {
    return fail_with(too_many_top_logprobs());
  }
  if (sample.is_sampled) return add_sampled(sample);
  result_.prompt_logprobs.push_back(sample.token.logprob);
  if (!sample.top_logprobs.empty()) result_.prompt_top_logprobs.push_back(sample.top_logprobs);
  is_complete_ = ending_.max_tokens == 0 && std::ssize(result_.prompt_logprobs) == ending_.scored_tokens;
  return {};
}

// Nine letters or digits, as some chat templates demand. A repeated run gives the same.
void Completion::name_new_calls() {
  constexpr std::string_view kSymbols = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  constexpr size_t kLength = 9;
  for (ToolCall& call : result_.tool_calls) {
    while (call.id.size() < kLength) {
      history_ = random_bits(history_, call.id.size());
      call.id += kSymbols[history_ % kSymbols.size()];
    }
  }
}

// Returns what the token adds to the answer.
std::string Completion::read_text(int32_t token, bool is_stop_id, bool is_last) {
  std::optional<Detokenizer>& detokenizer = reading_.detokenizer;
  if (!detokenizer) return {};
  std::string text = is_stop_id ? "" : detokenizer->push(token);
  if (is_last) text += detokenizer->finish();
  if (reading_.reader == nullptr) return text;
  text = reading_.reader->read(text, is_last, result_);
  history_ = random_bits(history_, token);
  name_new_calls();
  return text;
}

std::string Completion::add_sampled(const Sample& sample) {
  const int32_t token = sample.token.id;
  result_.token_ids.push_back(token);
  result_.logprobs.push_back(sample.token.logprob);
  if (!sample.top_logprobs.empty()) result_.top_logprobs.push_back(sample.top_logprobs);
  if (reading_.grammar != nullptr && !reading_.grammar->accepts(result_.token_ids)) {
    return fail_with(fmt::format("the structured output failed at token {} (id {}): {}",
                                 result_.token_ids.size(), token,
                                 reading_.grammar->problem().value_or(
                                     "the vocabulary lacks the tokens that it allows, or bad_words or "
                                     "no_repeat_ngram_size has banned them")));
  }
  const bool is_stop_id = std::ranges::find(ending_.stop_ids, token) != ending_.stop_ids.end();
  const bool is_looping = loop_detector_ && loop_detector_->is_looping(result_.token_ids);
  const bool is_last = is_stop_id || is_looping || std::ssize(result_.token_ids) == ending_.max_tokens;

  std::string text = read_text(token, is_stop_id, is_last);
  if (std::ssize(result_.token_ids) > min_tokens_) text = stop_strings_.push(text);
  if (is_last) text += stop_strings_.finish();
  result_.text += text;

  is_complete_ = is_last || stop_strings_.stopped();
  if (is_complete_) {
    const FinishReason cut = is_looping ? FinishReason::repetition : FinishReason::length;
    result_.finish_reason = is_stop_id || stop_strings_.stopped() ? FinishReason::stop : cut;
    if (is_stop_id && !result_.tool_calls.empty()) result_.finish_reason = FinishReason::tool_calls;
    if (result_.finish_reason == FinishReason::length && ending_.error_at_length) {
      return fail_with(*ending_.error_at_length);
    }
    if (reading_.parser.parse) reading_.parser.parse(result_);
  }
  if (!reading_.parser.rewrites_text) return text;
  return is_complete_ ? result_.text : "";
}

}  // namespace shoal
