#include "engine/frontend.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "core/error.h"
#include "text/utf8.h"

namespace shoal {
namespace {

constexpr int64_t kDefaultMaxTokens = 512;
// Below this, dividing by the temperature could overflow, and sampling is as good as greedy.
constexpr double kLeastTemperature = 1e-5;

std::unique_ptr<const Tokenizer> load_tokenizer_if_present(const Path& folder) {
  const Path file = folder / "tokenizer.json";
  return path_exists(file) ? std::make_unique<const Tokenizer>(Tokenizer::load(file)) : nullptr;
}

template <typename T>
void require_within(std::string_view name, std::optional<T> value, double least, double most,
                    std::string_view range) {
  if (!value) return;
  const auto number = static_cast<double>(*value);
  if (std::isnan(number) || number < least || number > most) {
    fail("{} must be {}, not {}", name, range, *value);
  }
}

void check_form(const Request& request) {
  const int forms =
      (request.prompt ? 1 : 0) + (request.messages.empty() ? 0 : 1) + (request.input_ids.empty() ? 0 : 1);
  if (forms != 1) fail("a request needs exactly one of prompt, messages and input_ids, but has {}", forms);
  if (request.options.raw && !request.messages.empty()) {
    fail("raw leaves out the chat format, which messages need");
  }
  if (request.prompt) require_valid_utf8(*request.prompt, "the prompt");
}

uint64_t fresh_seed() {
  std::random_device entropy;
  return (uint64_t{entropy()} << 32) | entropy();
}

}  // namespace

void validate(const GenerationOptions& options) {
  constexpr double kUnbounded = std::numeric_limits<double>::max();
  require_within("max_tokens", options.max_tokens, 1, kUnbounded, "at least 1");
  require_within("temperature", options.temperature, 0, 1e6, "from 0 to 1000000");
  require_within("top_p", options.top_p, 0, 1, "from 0 to 1");
  require_within("top_k", options.top_k, -1, kUnbounded, "positive, or 0 for no limit");
  require_within("repetition_penalty", options.repetition_penalty, 1e-3, 1e3, "from 0.001 to 1000");
  require_within("top_logprobs", std::optional(options.top_logprobs), 0, kUnbounded, "0 or more");
  for (const std::string& stop : options.stop) {
    if (stop.empty()) fail("stop must not hold an empty string");
    require_valid_utf8(stop, "a stop string");
  }
}

Frontend::Frontend(const Model& model, const Checkpoint& checkpoint, const Path& tokenizer_folder,
                   int64_t max_model_len)
    : model_(model.description()),
      max_model_len_(max_model_len),
      tokenizer_(load_tokenizer_if_present(tokenizer_folder)),
      text_{tokenizer_folder, tokenizer_.get()},
      format_(model.prompt_format(text_)),
      stop_ids_(format_->stop_ids()) {
  read_defaults(checkpoint);
}

void Frontend::read_defaults(const Checkpoint& checkpoint) {
  const JsonObject generation = JsonObject::load_if_present(checkpoint.folder() / "generation_config.json");
  samples_by_default_ = generation.get("do_sample", false);
  defaults_ = {.max_tokens = generation.optional<int64_t>("max_new_tokens"),
               .temperature = generation.optional<double>("temperature"),
               .top_p = generation.optional<double>("top_p"),
               .top_k = generation.optional<int64_t>("top_k"),
               .repetition_penalty = generation.optional<double>("repetition_penalty")};
  blaming(generation.origin(), [&] { validate(defaults_); });
  const JsonObject& stops = generation.has("eos_token_id") ? generation : checkpoint.config();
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
          .seed = options.seed ? static_cast<uint64_t>(*options.seed) : fresh_seed(),
          .top_logprobs = static_cast<int32_t>(std::min(options.top_logprobs, model_.vocabulary_size))};
}

void Frontend::check_prompt(const Prompt& prompt, bool is_scored) const {
  const std::vector<int32_t>& ids = prompt.token_ids;
  if (ids.empty()) fail("the prompt is empty");
  if (std::ssize(ids) >= max_model_len_) {
    fail(
        "the prompt is too long: its {} tokens{} leave no room for a reply in a context of {}; shorten "
        "it{}{}",
        ids.size(), prompt.images.empty() ? "" : ", images included,", max_model_len_,
        prompt.images.empty() ? "" : ", or lower --max-crops",
        max_model_len_ < model_.max_positions ? ", or raise --max-model-len" : "");
  }
  const int64_t limit = is_scored ? model_.vocabulary_size : model_.input_vocabulary_size;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0 || ids[i] >= limit) {
      fail("token {} of the prompt has the id {}, but the model {} ids from 0 to {}", i + 1, ids[i],
           is_scored ? "scores" : "has", limit - 1);
    }
  }
}

PreparedRequest Frontend::prepare(const Request& request) const {
  const GenerationOptions& options = request.options;
  validate(options);
  check_form(request);
  // Stop strings need text, so this throws if there is no tokenizer.
  const Tokenizer* tokenizer = options.stop.empty() ? text_.loaded : &text_.tokenizer();
  Prompt prompt = format_->make_prompt(request);
  check_prompt(prompt, options.prompt_logprobs);

  const int64_t max_tokens =
      std::min(options.max_tokens.value_or(defaults_.max_tokens.value_or(kDefaultMaxTokens)),
               max_model_len_ - std::ssize(prompt.token_ids));
  Reply reply(prompt, options, {max_tokens, options.ignore_eos ? std::vector<int32_t>() : stop_ids_},
              tokenizer, *format_);
  return {{std::move(prompt), sampling_for(options), max_tokens, options.prompt_logprobs}, std::move(reply)};
}

}  // namespace shoal
