#include "engine/frontend.h"

#include <algorithm>

#include "base/digest.h"
#include "base/error.h"
#include "base/units.h"
#include "engine/options.h"
#include "text/grammar/matcher.h"
#include "text/strings.h"
#include "text/utf8.h"

namespace shoal {
namespace {

std::optional<ChatTemplate::Source> given_template(const EngineOptions& options) {
  if (!options.chat_template) return std::nullopt;
  return ChatTemplate::Source::of_flag(*options.chat_template);
}

}  // namespace

Frontend::Frontend(const DescribedModel& described, int64_t max_model_len, bool is_context_shrunk)
    : described_(described),
      model_(described.model->description()),
      adapters_(described.adapters),
      max_model_len_(max_model_len),
      is_context_shrunk_(is_context_shrunk),
      image_variant_(short_digest_of(image_settings_of(described.options))),
      tokenizer_(Tokenizer::load_from(described.tokenizer_folder, described.model->tokenizer_options())),
      text_{described.tokenizer_folder, tokenizer_ ? &*tokenizer_ : nullptr,
            described.model->tokenizer_options().usual_source, max_model_len,
            given_template(described.options)},
      format_(described.model->prompt_format(text_)),
      policy_(described.model->policy(described.checkpoint, text_, described.options.precision)),
      generation_(described, text_, format_->stop_ids()),
      replies_(text_, *format_, model_.vocabulary_size, generation_.stop_ids()) {
  if (policy_ != nullptr && !described.options.lora_modules.empty()) {
    fail("--lora-modules does not apply to a policy, whose requests name no adapter; use --lora");
  }
  if (text_.chat_template && (policy_ != nullptr || !format_->takes_chat_template())) {
    fail("--chat-template does not apply to this {} model, whose prompt format is fixed; leave it out",
         model_.family);
  }
}

// Tokenizing takes some 30 times a text's size, so a long one is first counted piece by piece.
void Frontend::require_room_for_text(const Request& request) const {
  constexpr size_t kPieceBytes = size_t{1} << 18;
  constexpr int64_t kSeamTokens = 64;  // far more than a cut adds
  std::vector<std::string_view> texts;
  if (request.prompt) texts.emplace_back(*request.prompt);
  for (const Message& message : request.messages) {
    for (const Message::Part& part : message.parts) texts.emplace_back(part.text);
  }
  size_t bytes = 0;
  for (const std::string_view text : texts) bytes += text.size();
  if (bytes <= std::max<size_t>(kPieceBytes, max_model_len_)) return;

  int64_t least_tokens = 0;
  for (std::string_view text : texts) {
    // Invalid UTF-8 ends the count, and gets its own message later.
    while (const size_t length = valid_utf8_length(text.substr(0, kPieceBytes))) {
      const int64_t count = std::ssize(text_.tokenizer().encode(text.substr(0, length)));
      text.remove_prefix(length);
      least_tokens += count - (text.empty() ? 1 : kSeamTokens);
      if (least_tokens <= max_model_len_) continue;
      fail("the prompt is too long: its {} of text exceed a context of {} tokens; shorten it{}",
           format_bytes(static_cast<int64_t>(bytes)), max_model_len_,
           max_model_len_ < model_.max_positions ? ", or raise --max-model-len" : "");
    }
  }
}

void Frontend::check_prompt(const Prompt& prompt, int64_t scored_tokens, bool samples_tokens) const {
  const std::vector<int32_t>& ids = prompt.token_ids;
  if (std::ssize(ids) + (samples_tokens ? 1 : 0) > max_model_len_) {
    const std::string flag = prompt.images.empty() ? "" : model_.image_limit_flag;
    fail("the prompt is too long: its {} tokens{} {} a context of {}; shorten it{}{}", ids.size(),
         prompt.images.empty() ? "" : ", images included,",
         samples_tokens ? "leave no room for a completion in" : "exceed", max_model_len_,
         flag.empty() ? "" : fmt::format(", or lower {}", flag),
         max_model_len_ < model_.max_positions ? ", or raise --max-model-len" : "");
  }
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    const bool is_scored = i >= std::ssize(ids) - scored_tokens;
    const int64_t limit = is_scored ? model_.vocabulary_size : model_.input_vocabulary_size;
    if (ids[i] < 0 || ids[i] >= limit) {
      fail("token {} of the prompt has the id {}, but the model {} ids from 0 to {}", i + 1, ids[i],
           is_scored ? "scores" : "has", limit - 1);
    }
  }
}

void Frontend::require_template_if_addressed(const Request& request) const {
  if (format_->takes_chat_template()) return;
  const auto refuse_if = [&](bool is_given, const char* key) {
    if (!is_given) return;
    throw BadKey(key, fmt::format("{} does not apply to this {} model, whose prompt format is fixed", key,
                                  model_.family));
  };
  refuse_if(request.options.chat_template_kwargs.has_value(), "chat_template_kwargs");
  refuse_if(request.options.reasoning_effort.has_value(), "reasoning_effort");
  for (const Message& message : request.messages) refuse_if(!message.tool_calls.empty(), "tool_calls");
}

Prompt Frontend::format_prompt(const Request& request) const {
  validate(request);
  require_template_if_addressed(request);
  adapters_.id_of(request.options.lora);
  if ((request.min_pixels || request.max_pixels) && !request.images.empty() &&
      !format_->takes_pixel_limits()) {
    const char* key = request.min_pixels ? "min_pixels" : "max_pixels";
    throw BadKey(key, fmt::format("{} does not apply to this {} model's images", key, model_.family));
  }
  Prompt prompt = format_->make_prompt(request);
  for (PromptImage& image : prompt.images) image.content ^= image_variant_;
  return prompt;
}

Prompt Frontend::make_prompt(const Request& request) const {
  require_room_for_text(request);
  Prompt prompt = format_prompt(request);
  if (prompt.token_ids.empty()) fail("the prompt is empty");
  return prompt;
}

ReplyForm Frontend::plan_reply(const Request& request, const Prompt& prompt,
                               const GenerationOptions& options) const {
  return replies_.plan(prompt, options,
                       request.input_ids.empty() && !request.options.raw && has_chat_format());
}

Completion::Reading Frontend::reading_for(const Prompt& prompt, const GenerationOptions& options,
                                          const Decoding& decoding, const Use& use) const {
  const auto& [rules, grammar] = use.form;
  Completion::Reading reading = {.grammar = decoding.rules.grammar,
                                 .parser = format_->output_parser(prompt, options)};
  // Stop strings need text, so this throws if there is no tokenizer.
  const Tokenizer* tokenizer = decoding.stop_strings.empty() ? text_.loaded : &text_.tokenizer();
  if (tokenizer == nullptr) return reading;
  // A grammar has seen the first space, so the text must have it too.
  Detokenizer& detokenizer = reading.detokenizer.emplace(*tokenizer, options.skip_special_tokens,
                                                         use.continues || grammar != nullptr);
  if (rules != nullptr || grammar != nullptr) detokenizer.keep(replies_.marks());
  if (rules != nullptr) reading.reader = replies_.syntax().reader(rules);
  return reading;
}

PreparedRequest Frontend::finish(Prompt prompt, const GenerationOptions& options, int64_t scored_tokens,
                                 const Use& use) const {
  check_prompt(prompt, scored_tokens, /*samples_tokens=*/options.max_tokens != 0);
  const int64_t length = std::ssize(prompt.token_ids);
  Decoding decoding = generation_.decoding_for(
      options, length,
      use.form.grammar != nullptr ? std::make_shared<GrammarMatcher>(use.form.grammar) : nullptr);
  if (scored_tokens * decoding.sampling.top_logprobs > kMaxTopLogprobsInResult) {
    throw BadKey("top_logprobs", too_many_top_logprobs());
  }
  Completion::Reading reading = reading_for(prompt, options, decoding, use);

  const int64_t room = max_model_len_ - length;
  const int64_t wanted = decoding.max_tokens.value_or(room + 1);
  const int64_t max_tokens = std::min(wanted, room);
  Completion::Ending ending = {max_tokens, scored_tokens, std::move(decoding.stop_ids),
                               std::move(decoding.stop_strings)};
  if (use.is_kept && is_context_shrunk_ && wanted > room) {
    ending.error_at_length = fmt::format(
        "the output was cut after {} tokens, because the KV cache holds a context of only {} of the model's "
        "{}; give the job more memory, or set the limit with --max-model-len or max_tokens",
        room, max_model_len_, model_.max_positions);
  }
  auto completion = std::make_unique<Completion>(prompt, options, std::move(ending), std::move(reading));
  const uint64_t context = prompt.images.empty() ? 0 : prompt.images.front().content;
  return {{.prompt = std::move(prompt),
           .sampling = decoding.sampling,
           .max_tokens = max_tokens,
           .scored_tokens = scored_tokens,
           .rules = std::move(decoding.rules),
           .adapter = adapters_.id_of(options.lora)},
          std::move(completion),
          context};
}

PreparedRequest Frontend::prepare(const Request& request) const {
  return std::move(prepare_samples(request, 1).front());
}

std::vector<PreparedRequest> Frontend::prepare_samples(const Request& request, int64_t count) const {
  std::vector<PreparedRequest> samples;
  if (policy_ != nullptr) {
    samples.push_back(policy_->prepare(request));
    samples.back().sequence.adapter = adapters_.id_of(std::nullopt);
    return samples;
  }
  const Prompt prompt = make_prompt(request);
  const ReplyForm form = plan_reply(request, prompt, request.options);
  while (std::ssize(samples) < count) {
    samples.push_back(prepare_completion(prompt, request.options,
                                         {.sample = std::ssize(samples), .is_kept = true, .form = form}));
  }
  return samples;
}

PreparedRequest Frontend::prepare_completion(Prompt prompt, GenerationOptions options, const Use& use) const {
  if (options.seed) options.seed = static_cast<int64_t>(static_cast<uint64_t>(*options.seed) + use.sample);
  const int64_t scored_tokens = options.prompt_logprobs ? std::ssize(prompt.token_ids) - 1 : 0;
  return finish(std::move(prompt), options, scored_tokens, use);
}

PreparedRequest Frontend::prepare_scores(Prompt prompt, GenerationOptions options,
                                         int64_t scored_tokens) const {
  if (scored_tokens == 0) fail("there is no token to score");
  options.max_tokens = 0;
  return finish(std::move(prompt), options, scored_tokens, {});
}

PreparedRequest Frontend::prepare_scoring(const Request& request, const std::string& completion,
                                          const std::optional<std::string>& delimiter) const {
  require_room_for_text({.prompt = completion});
  Prompt prompt = make_prompt(request);
  std::vector<int32_t>& ids = prompt.token_ids;
  const uint64_t context =
      short_digest_of({reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int32_t)});
  int64_t context_tokens = std::ssize(ids);
  if (request.prompt && (request.options.raw || !format_->has_chat_format())) {
    // Plain text is tokenized as one, since a token can span the seam.
    Request whole = request;
    whole.prompt = joined(*request.prompt, delimiter, completion);
    std::vector<int32_t> all = make_prompt(whole).token_ids;
    context_tokens = std::max<int64_t>(std::ranges::mismatch(ids, all).in1 - ids.begin(), 1);
    ids = std::move(all);
  } else {
    std::ranges::copy(text_.tokenizer().encode(format_->answer_cue()), std::back_inserter(ids));
    context_tokens = std::ssize(ids);
    std::ranges::copy(text_.tokenizer().encode(format_->as_completion(completion)), std::back_inserter(ids));
  }
  const int64_t scored_tokens = std::ssize(ids) - context_tokens;
  PreparedRequest prepared = prepare_scores(std::move(prompt), request.options, scored_tokens);
  if (prepared.context == 0) prepared.context = context;
  return prepared;
}

std::vector<PreparedRequest> Frontend::prepare_windows(const Request& request, int64_t window) const {
  if (!request.images.empty()) fail("an image cannot be scored; give an answer, which can");
  const std::vector<int32_t> ids = tokenize(request);
  if (ids.empty()) fail("the prompt is empty");
  std::vector<PreparedRequest> windows;
  for (int64_t first = 0; first == 0 || first + 1 < std::ssize(ids); first += window - 1) {
    const int64_t end = std::min(first + window, std::ssize(ids));
    windows.push_back(
        prepare_scores({{ids.begin() + first, ids.begin() + end}}, request.options, end - first - 1));
  }
  return windows;
}

}  // namespace shoal
