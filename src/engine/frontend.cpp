#include "engine/frontend.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "core/digest.h"
#include "core/error.h"
#include "engine/reply.h"
#include "models/grid_images.h"
#include "text/utf8.h"

namespace shoal {
namespace {

constexpr int64_t kDefaultMaxTokens = 512;
// Below this, dividing by the temperature could overflow, and sampling is as good as greedy.
constexpr double kLeastTemperature = 1e-5;

template <typename T>
void require_within(std::string_view name, std::optional<T> value, double least, double most,
                    std::string_view range) {
  if (!value) return;
  const auto number = static_cast<double>(*value);
  if (std::isnan(number) || number < least || number > most) {
    throw BadKey(std::string(name), fmt::format("{} must be {}, not {}", name, range, *value));
  }
}

bool has_space_between(std::string_view before, std::string_view after) {
  return before.empty() || after.empty() || is_white_space(last_character(before).code_point) ||
         is_white_space(first_character(after).code_point);
}

}  // namespace

void validate(const GenerationOptions& options) {
  constexpr double kUnbounded = std::numeric_limits<double>::max();
  require_within("max_tokens", options.max_tokens, 1, kUnbounded, "at least 1");
  require_within("temperature", options.temperature, 0, 1e6, "from 0 to 1000000");
  require_within("top_p", options.top_p, 0, 1, "from 0 to 1");
  require_within("top_k", options.top_k, -1, kUnbounded, "positive, or 0 for no limit");
  require_within("repetition_penalty", options.repetition_penalty, 1e-3, 1e3, "from 0.001 to 1000");
  require_within("stop_repeats", options.stop_repeats, 2, kUnbounded, "at least 2");
  require_within("top_logprobs", std::optional(options.top_logprobs), 0, kUnbounded, "0 or more");
  for (const std::string& stop : options.stop) {
    if (stop.empty()) fail("stop must not hold an empty string");
    require_valid_utf8(stop, "a stop string");
  }
}

void validate(const Request& request) {
  validate(request.options);
  const int forms =
      (request.prompt ? 1 : 0) + (request.messages.empty() ? 0 : 1) + (request.input_ids.empty() ? 0 : 1);
  if (forms != 1) fail("a request needs exactly one of prompt, messages and input_ids, but has {}", forms);
  if (request.options.raw && !request.messages.empty()) {
    fail("raw leaves out the chat format, which messages need");
  }
  if (request.prompt) require_valid_utf8(*request.prompt, "the prompt");
  const std::string areas = fmt::format("from 1 to {}", kMaxGridPixels);
  require_within("min_pixels", request.min_pixels, 1, kMaxGridPixels, areas);
  require_within("max_pixels", request.max_pixels, 1, kMaxGridPixels, areas);
  require_within("max_pixels", request.max_pixels, static_cast<double>(request.min_pixels.value_or(1)),
                 kMaxGridPixels, "at least min_pixels");
}

Frontend::Frontend(const DescribedModel& described, int64_t max_model_len)
    : model_(described.model->description()),
      max_model_len_(max_model_len),
      tokenizer_(Tokenizer::load_from(described.tokenizer_folder, described.model->tokenizer_options())),
      text_{described.tokenizer_folder, tokenizer_ ? &*tokenizer_ : nullptr,
            described.model->tokenizer_options().usual_source},
      format_(described.model->prompt_format(text_)),
      stop_ids_(format_->stop_ids()) {
  read_defaults(described.checkpoint);
}

uint64_t Frontend::seed_for(const GenerationOptions& options) {
  if (options.seed) return static_cast<uint64_t>(*options.seed);
  std::random_device entropy;
  return (uint64_t{entropy()} << 32) | entropy();
}

void Frontend::read_defaults(const Checkpoint& checkpoint) {
  const JsonObject generation =
      JsonObject::load_if_present(checkpoint.config_folder() / "generation_config.json");
  samples_by_default_ = generation.get("do_sample", false);
  defaults_ = {.max_tokens = generation.optional<int64_t>("max_new_tokens"),
               .temperature = generation.optional<double>("temperature"),
               .top_p = generation.optional<double>("top_p"),
               .top_k = generation.optional<int64_t>("top_k"),
               .repetition_penalty = generation.optional<double>("repetition_penalty")};
  blaming(generation.origin(), [&] { validate(defaults_); });
  const JsonObject config = checkpoint.config().has("eos_token_id")
                                ? checkpoint.config()
                                : checkpoint.config().object("text_config");
  const JsonObject& stops = generation.has("eos_token_id") ? generation : config;
  for (const int64_t id : stops.list<int64_t>("eos_token_id")) stop_ids_.push_back(static_cast<int32_t>(id));
}

Sampling Frontend::sampling_for(const GenerationOptions& options) const {
  // Asking for a cut is asking for sampling, even of a checkpoint that is greedy by default.
  const bool is_sampled = samples_by_default_ || options.top_p || options.top_k;
  const double temperature = options.temperature.value_or(is_sampled ? defaults_.temperature.value_or(1) : 0);
  const int64_t top_k = options.top_k.value_or(defaults_.top_k.value_or(0));
  return {.temperature = temperature < kLeastTemperature ? 0 : static_cast<float>(temperature),
          .top_p = static_cast<float>(options.top_p.value_or(defaults_.top_p.value_or(1))),
          .top_k = top_k < 0 || top_k >= model_.vocabulary_size ? 0 : static_cast<int32_t>(top_k),
          .repetition_penalty = static_cast<float>(
              options.repetition_penalty.value_or(defaults_.repetition_penalty.value_or(1))),
          .seed = seed_for(options),
          .top_logprobs = static_cast<int32_t>(std::min(options.top_logprobs, model_.vocabulary_size))};
}

void Frontend::check_prompt(const Prompt& prompt, int64_t scored_tokens, bool draws) const {
  const std::vector<int32_t>& ids = prompt.token_ids;
  if (std::ssize(ids) + (draws ? 1 : 0) > max_model_len_) {
    const std::string flag = prompt.images.empty() ? "" : model_.image_limit_flag;
    fail("the prompt is too long: its {} tokens{} {} a context of {}; shorten it{}{}", ids.size(),
         prompt.images.empty() ? "" : ", images included,", draws ? "leave no room for a reply in" : "exceed",
         max_model_len_, flag.empty() ? "" : fmt::format(", or lower {}", flag),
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

Prompt Frontend::format_prompt(const Request& request) const {
  validate(request);
  if ((request.min_pixels || request.max_pixels) && !request.images.empty() &&
      !format_->takes_pixel_limits()) {
    const char* key = request.min_pixels ? "min_pixels" : "max_pixels";
    throw BadKey(key, fmt::format("{} does not apply to this {} model's pictures", key, model_.family));
  }
  return format_->make_prompt(request);
}

Prompt Frontend::make_prompt(const Request& request) const {
  Prompt prompt = format_prompt(request);
  if (prompt.token_ids.empty()) fail("the prompt is empty");
  return prompt;
}

PreparedRequest Frontend::finish(Prompt prompt, const GenerationOptions& options, int64_t scored_tokens,
                                 bool continues) const {
  check_prompt(prompt, scored_tokens, /*draws=*/options.max_tokens != 0);
  // Stop strings need text, so this throws if there is no tokenizer.
  const Tokenizer* tokenizer = options.stop.empty() ? text_.loaded : &text_.tokenizer();
  std::optional<Detokenizer> detokenizer;
  if (tokenizer != nullptr) detokenizer.emplace(*tokenizer, options.skip_special_tokens, continues);
  const int64_t wanted = options.max_tokens.value_or(defaults_.max_tokens.value_or(kDefaultMaxTokens));
  const int64_t max_tokens = std::min(wanted, max_model_len_ - std::ssize(prompt.token_ids));
  auto reply = std::make_unique<Reply>(
      prompt, options,
      Reply::Ending{max_tokens, scored_tokens, options.ignore_eos ? std::vector<int32_t>() : stop_ids_},
      std::move(detokenizer), *format_);
  const uint64_t context = prompt.images.empty() ? 0 : prompt.images.front().content;
  return {{std::move(prompt), sampling_for(options), max_tokens, scored_tokens}, std::move(reply), context};
}

PreparedRequest Frontend::prepare(const Request& request) const {
  return prepare_reply(make_prompt(request), request.options);
}

PreparedRequest Frontend::prepare_reply(Prompt prompt, const GenerationOptions& options,
                                        bool continues) const {
  const int64_t scored_tokens = options.prompt_logprobs ? std::ssize(prompt.token_ids) - 1 : 0;
  return finish(std::move(prompt), options, scored_tokens, continues);
}

PreparedRequest Frontend::prepare_scores(Prompt prompt, GenerationOptions options,
                                         int64_t scored_tokens) const {
  if (scored_tokens == 0) fail("there is no token to score");
  options.max_tokens = 0;
  options.top_logprobs = 0;
  return finish(std::move(prompt), options, scored_tokens, /*continues=*/false);
}

PreparedRequest Frontend::prepare_scoring(const Request& request, const std::string& reply) const {
  Prompt prompt = make_prompt(request);
  std::vector<int32_t>& ids = prompt.token_ids;
  const uint64_t context =
      short_digest_of({reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int32_t)});
  int64_t context_tokens = std::ssize(ids);
  if (request.prompt && (request.options.raw || !format_->has_chat_format())) {
    // Plain text is tokenized as one, since a token can span the seam.
    Request whole = request;
    whole.prompt = *request.prompt + (has_space_between(*request.prompt, reply) ? "" : " ") + reply;
    std::vector<int32_t> joined = make_prompt(whole).token_ids;
    context_tokens = std::max<int64_t>(std::ranges::mismatch(ids, joined).in1 - ids.begin(), 1);
    ids = std::move(joined);
  } else {
    std::ranges::copy(text_.tokenizer().encode(format_->as_reply(reply)), std::back_inserter(ids));
  }
  const int64_t scored_tokens = std::ssize(ids) - context_tokens;
  PreparedRequest prepared = prepare_scores(std::move(prompt), request.options, scored_tokens);
  if (prepared.context == 0) prepared.context = context;
  return prepared;
}

std::vector<PreparedRequest> Frontend::prepare_windows(const Request& request, int64_t window) const {
  if (!request.images.empty()) fail("a picture cannot be scored; give an answer, which can");
  const std::vector<int32_t> ids = make_prompt(request).token_ids;
  std::vector<PreparedRequest> windows;
  for (int64_t first = 0; first == 0 || first + 1 < std::ssize(ids); first += window - 1) {
    const int64_t end = std::min(first + window, std::ssize(ids));
    windows.push_back(
        prepare_scores({{ids.begin() + first, ids.begin() + end}}, request.options, end - first - 1));
  }
  return windows;
}

}  // namespace shoal
