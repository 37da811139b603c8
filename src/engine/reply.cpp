#include "engine/reply.h"

#include <fmt/core.h>

#include <algorithm>

namespace shoal {

Reply::Reply(const Prompt& prompt, const GenerationOptions& options, Ending ending,
             const Tokenizer* tokenizer, const PromptFormat& format)
    : ending_(std::move(ending)), stop_strings_(options.stop), format_(&format) {
  if (tokenizer != nullptr) detokenizer_.emplace(*tokenizer);
  if (!prompt.images.empty()) {
    pointed_image_ = {.width = prompt.images.front().width, .height = prompt.images.front().height};
  }
  result_.prompt_tokens = std::ssize(prompt.token_ids);
  if (options.return_prompt_ids) result_.prompt_token_ids = prompt.token_ids;
}

std::string Reply::add(const Sample& sample) {
  is_finite_ = is_finite_ && sample.is_finite;
  if (!sample.is_drawn) {
    result_.prompt_logprobs.push_back(sample.token.logprob);
    return {};
  }
  if (is_finite_) return add_drawn(sample);
  is_complete_ = true;
  result_ = {.error = fmt::format(
                 "the logits for token {} of the reply are NaN or infinite; the weights may be damaged",
                 result_.token_ids.size() + 1)};
  return {};
}

std::string Reply::add_drawn(const Sample& sample) {
  const int32_t token = sample.token.id;
  result_.token_ids.push_back(token);
  if (!sample.top_logprobs.empty()) result_.top_logprobs.push_back(sample.top_logprobs);
  const bool is_stop_id = std::ranges::find(ending_.stop_ids, token) != ending_.stop_ids.end();
  const bool is_last = is_stop_id || std::ssize(result_.token_ids) == ending_.max_tokens;

  std::string text;
  if (detokenizer_ && !is_stop_id) text = detokenizer_->push(token);
  if (detokenizer_ && is_last) text += detokenizer_->finish();
  text = stop_strings_.push(text);
  if (is_last) text += stop_strings_.finish();
  result_.text += text;

  is_complete_ = is_last || stop_strings_.stopped();
  if (is_complete_) {
    result_.finish_reason = is_stop_id || stop_strings_.stopped() ? FinishReason::stop : FinishReason::length;
    if (pointed_image_) result_.points = format_->find_points(result_.text, *pointed_image_);
  }
  return text;
}

}  // namespace shoal
