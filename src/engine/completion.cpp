#include "engine/completion.h"

#include <fmt/format.h>

#include <algorithm>

namespace shoal {

std::string too_many_top_logprobs() {
  return fmt::format("top_logprobs asks for more than the limit of {} entries in one result",
                     kMaxTopLogprobsInResult);
}

Completion::Completion(const Prompt& prompt, const GenerationOptions& options, Ending ending,
                       std::optional<Detokenizer> detokenizer, const PromptFormat& format)
    : ending_(std::move(ending)),
      detokenizer_(std::move(detokenizer)),
      stop_strings_(ending_.stop_strings),
      min_tokens_(options.min_tokens.value_or(0)),
      parser_(format.output_parser(prompt, options)),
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

std::string Completion::add_sampled(const Sample& sample) {
  const int32_t token = sample.token.id;
  result_.token_ids.push_back(token);
  result_.logprobs.push_back(sample.token.logprob);
  if (!sample.top_logprobs.empty()) result_.top_logprobs.push_back(sample.top_logprobs);
  const bool is_stop_id = std::ranges::find(ending_.stop_ids, token) != ending_.stop_ids.end();
  const bool is_looping = loop_detector_ && loop_detector_->is_looping(result_.token_ids);
  const bool is_last = is_stop_id || is_looping || std::ssize(result_.token_ids) == ending_.max_tokens;

  std::string text;
  if (detokenizer_ && !is_stop_id && (!parser_.shows || parser_.shows(token))) {
    text = detokenizer_->push(token);
  }
  if (detokenizer_ && is_last) text += detokenizer_->finish();
  if (std::ssize(result_.token_ids) > min_tokens_) text = stop_strings_.push(text);
  if (is_last) text += stop_strings_.finish();
  result_.text += text;

  is_complete_ = is_last || stop_strings_.stopped();
  if (is_complete_) {
    const FinishReason cut = is_looping ? FinishReason::repetition : FinishReason::length;
    result_.finish_reason = is_stop_id || stop_strings_.stopped() ? FinishReason::stop : cut;
    if (result_.finish_reason == FinishReason::length && ending_.error_at_length) {
      return fail_with(*ending_.error_at_length);
    }
    if (parser_.parse) parser_.parse(result_);
  }
  if (!parser_.rewrites_text) return text;
  return is_complete_ ? result_.text : "";
}

}  // namespace shoal
