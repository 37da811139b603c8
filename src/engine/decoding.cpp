#include "engine/decoding.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/digest.h"
#include "base/error.h"
#include "base/random.h"
#include "engine/validation.h"
#include "models/interface/sequence.h"
#include "text/strings.h"
#include "text/tokenizer_settings.h"

namespace shoal {
namespace {

// Below this, dividing by the temperature could overflow, and sampling is as good as greedy.
constexpr double kLeastTemperature = 1e-5;

// Keys of transformers' GenerationConfig that Shoal lacks, each with the value that asks for nothing.
struct Unsupported {
  const char* key;
  const char* neutral = "null";
};
constexpr auto kOtherSearches = std::to_array<Unsupported>({{"num_beams", "1"},
                                                            {"num_return_sequences", "1"},
                                                            {"penalty_alpha", "0"},
                                                            {"dola_layers"},
                                                            {"constraints"},
                                                            {"force_words_ids"}});
constexpr auto kOtherCuts =
    std::to_array<Unsupported>({{"typical_p", "1"}, {"epsilon_cutoff", "0"}, {"eta_cutoff", "0"}, {"top_h"}});
constexpr auto kOtherRules = std::to_array<Unsupported>({{"encoder_repetition_penalty", "1"},
                                                         {"encoder_no_repeat_ngram_size", "0"},
                                                         {"forced_bos_token_id"},
                                                         {"forced_eos_token_id"},
                                                         {"exponential_decay_length_penalty"},
                                                         {"guidance_scale", "1"},
                                                         {"token_healing", "false"},
                                                         {"watermarking_config"},
                                                         {"max_time"}});

// Without that file, transformers looks for the same keys in config.json.
JsonObject load_generation_config(const Checkpoint& checkpoint) {
  const Path file = checkpoint.config_folder() / "generation_config.json";
  if (path_exists(file)) return JsonObject::load(file);
  Json settings =
      checkpoint.config().over(checkpoint.config().object(text_config_key(checkpoint.config()))).json();
  // Older versions wrote all their defaults there, so nobody chose this limit.
  if (settings["max_length"] == 20) settings.erase("max_length");
  return JsonObject::of(std::move(settings), checkpoint.config().origin());
}

// As transformers writes them: [[token ids, bias], ...].
std::vector<LogitRules::SequenceBias> read_sequence_biases(const JsonObject& file) {
  constexpr const char* kKey = "sequence_bias";
  std::vector<LogitRules::SequenceBias> biases;
  if (!file.has(kKey)) return biases;
  for (const Json& pair : file.json().at(kKey)) {
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_array() || pair[0].empty() ||
        !pair[1].is_number()) {
      file.reject(kKey, "must be a list of [token ids, bias] pairs");
    }
    biases.push_back({JsonObject::of({{kKey, pair[0]}}, file.origin()).token_ids(kKey),
                      static_cast<float>(std::clamp(pair[1].get<double>(), -1e20, 1e20))});
  }
  return biases;
}

template <typename T>
void add_all(std::vector<T>& to, const std::vector<T>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

bool asks_for_cut(const GenerationOptions& options) {
  return options.top_p || options.top_k || options.min_p > 0;
}

}  // namespace

int64_t seed_within_run(int64_t run_seed, std::string_view name) {
  return static_cast<int64_t>(random_bits(run_seed, short_digest_of(name)));
}

GenerationConfig::GenerationConfig(const DescribedModel& described, const TextFiles& text,
                                   std::vector<int32_t> family_stop_ids)
    : file_(load_generation_config(described.checkpoint)),
      text_(text),
      vocabulary_size_(described.model->description().vocabulary_size),
      defaults_{.max_tokens = file_.optional<int64_t>("max_new_tokens"),
                .temperature = file_.optional<double>("temperature"),
                .top_p = file_.optional<double>("top_p"),
                .top_k = file_.optional<int64_t>("top_k"),
                .repetition_penalty = file_.optional<double>("repetition_penalty"),
                .stop = file_.list<std::string>("stop_strings"),
                .do_sample = file_.optional<bool>("do_sample"),
                .min_p = file_.optional<double>("min_p"),
                .min_tokens = file_.optional<int64_t>("min_new_tokens"),
                .no_repeat_ngram_size = file_.optional<int64_t>("no_repeat_ngram_size")},
      max_length_(file_.optional<int64_t>("max_length")),
      min_length_(file_.get<int64_t>("min_length", 0)),
      stop_ids_(std::move(family_stop_ids)) {
  blaming(file_.origin(), [&] { validate(defaults_); });
  read_stop_ids(described.checkpoint.config());
  read_rules();
}

// A fine-tune often names its end of turn in just one of its files.
void GenerationConfig::read_stop_ids(const JsonObject& config) {
  const auto ids_in = [](const JsonObject& object) {
    const std::vector<int64_t> ids = object.list<int64_t>("eos_token_id");
    return std::vector<int32_t>(ids.begin(), ids.end());
  };
  add_all(stop_ids_, ids_in(file_));
  const Tokenizer* tokenizer = text_.loaded;
  for (const JsonObject& part : {config, config.object(text_config_key(config))}) {
    for (const int32_t id : ids_in(part)) {
      // An id that generation_config.json has dropped may be left over from another vocabulary.
      if (!file_.has("eos_token_id") || (tokenizer != nullptr && tokenizer->is_special(id))) {
        stop_ids_.push_back(id);
      }
    }
  }
  if (tokenizer != nullptr) {
    NamedTokens named =
        read_named_tokens(text_.folder, JsonObject::load_if_present(text_.folder / "tokenizer_config.json"));
    for (const char* key : {"eos_token", "eot_token"}) {
      if (const auto id = named.contains(key) ? tokenizer->find(named[key]) : std::nullopt) {
        stop_ids_.push_back(*id);
      }
    }
  }
  std::erase_if(stop_ids_, [](int32_t id) { return id < 0; });
}

void GenerationConfig::read_rules() {
  rules_.sequence_biases = read_sequence_biases(file_);
  rules_.banned_at_start = file_.token_ids("begin_suppress_tokens");
  for (const int32_t token : file_.token_ids("suppress_tokens")) rules_.ban({token});
  const std::vector<int64_t> endings = file_.list<int64_t>("eos_token_id");
  for (std::vector<int32_t>& word : file_.token_id_lists("bad_words_ids")) {
    // transformers never bans the end of the text this way.
    if (word.size() > 1 || std::ranges::count(endings, word.front()) == 0) rules_.ban(std::move(word));
  }
}

void GenerationConfig::refuse_unsupported(bool has_own_decoding, bool is_sampled) const {
  const auto refuse = [&](std::span<const Unsupported> settings, std::string_view other_way) {
    try {
      for (const auto& [key, neutral] : settings) file_.require_neutral(key, neutral);
    } catch (const BadKey& error) {
      fail("{}{}", error.what(), other_way);
    }
  };
  refuse(kOtherRules, "");
  if (!has_own_decoding) refuse(kOtherSearches, ", or choose the decoding with a temperature");
  if (is_sampled) refuse(kOtherCuts, ", or decode greedily with a temperature of 0");
}

Sampling GenerationConfig::sampling_for(const GenerationOptions& options) const {
  // Asking for a cut is asking for sampling, even of a checkpoint that is greedy by default.
  const bool is_sampled = options.do_sample.value_or(options.temperature || asks_for_cut(options) ||
                                                     defaults_.do_sample.value_or(false));
  const double temperature = is_sampled ? options.temperature.value_or(defaults_.temperature.value_or(1)) : 0;
  const int64_t top_k = options.top_k.value_or(defaults_.top_k.value_or(0));
  const auto chosen = [&](std::optional<double> GenerationOptions::* option, double neutral) {
    return static_cast<float>((options.*option).value_or((defaults_.*option).value_or(neutral)));
  };
  return {.temperature = temperature < kLeastTemperature ? 0 : static_cast<float>(temperature),
          .top_p = chosen(&GenerationOptions::top_p, 1),
          .top_k = top_k < 0 || top_k >= vocabulary_size_ ? 0 : static_cast<int32_t>(top_k),
          .seed = seed_for(options),
          .top_logprobs = static_cast<int32_t>(std::min(options.top_logprobs, vocabulary_size_)),
          .min_p = chosen(&GenerationOptions::min_p, 0)};
}

LogitRules GenerationConfig::rules_for(const GenerationOptions& options, int64_t prompt_length) const {
  const auto require_known = [&](const char* key, int32_t token) {
    if (token >= 0 && token < vocabulary_size_) return;
    throw BadKey(key, fmt::format("{} holds the token {}, but the model writes ids from 0 to {}", key, token,
                                  vocabulary_size_ - 1));
  };
  LogitRules rules = rules_;
  for (const auto& [token, bias] : options.logit_bias) {
    require_known("logit_bias", token);
    rules.sequence_biases.push_back({{token}, static_cast<float>(bias)});
  }
  for (const std::vector<int32_t>& word : options.bad_words_ids) {
    for (const int32_t token : word) require_known("bad_words_ids", token);
    rules.ban(word);
  }
  // A word has other tokens in the middle of a text than at its start.
  for (const std::string& word : options.bad_words) {
    for (const char* before : {"", " "}) {
      rules.ban(text_.tokenizer().encode(before + std::string(trimmed(word))));
    }
  }
  for (const int32_t token : options.stop_token_ids) require_known("stop_token_ids", token);
  rules.stop_ids = stop_ids_;
  add_all(rules.stop_ids, options.stop_token_ids);
  rules.min_tokens = options.min_tokens.value_or(
      defaults_.min_tokens.value_or(std::max(min_length_, prompt_length) - prompt_length));
  const int64_t ngram_size =
      options.no_repeat_ngram_size.value_or(defaults_.no_repeat_ngram_size.value_or(0));
  rules.penalties = {.repetition = static_cast<float>(
                         options.repetition_penalty.value_or(defaults_.repetition_penalty.value_or(1))),
                     .presence = static_cast<float>(options.presence_penalty.value_or(0)),
                     .frequency = static_cast<float>(options.frequency_penalty.value_or(0)),
                     .no_repeat_ngram_size = static_cast<int32_t>(std::min<int64_t>(ngram_size, INT32_MAX))};
  return rules;
}

std::optional<int64_t> GenerationConfig::max_tokens_for(const GenerationOptions& options,
                                                        int64_t prompt_length) const {
  if (options.max_tokens && options.min_tokens > options.max_tokens) {
    throw BadKey("min_tokens",
                 fmt::format("min_tokens must be at most max_tokens, which is {}", *options.max_tokens));
  }
  if (options.max_tokens) return options.max_tokens;
  if (defaults_.max_tokens || !max_length_) return defaults_.max_tokens;
  if (*max_length_ <= prompt_length) {
    fail("{}: max_length is {}, which the prompt's {} tokens fill; give max_tokens", file_.origin(),
         *max_length_, prompt_length);
  }
  return *max_length_ - prompt_length;
}

Decoding GenerationConfig::decoding_for(const GenerationOptions& options, int64_t prompt_length,
                                        std::shared_ptr<GrammarMatcher> grammar) const {
  Decoding decoding = {.sampling = sampling_for(options)};
  if (options.max_tokens == 0) {
    decoding.max_tokens = 0;
    return decoding;
  }
  refuse_unsupported(options.temperature || options.do_sample || asks_for_cut(options),
                     decoding.sampling.temperature > 0);
  decoding.rules = rules_for(options, prompt_length);
  decoding.max_tokens = max_tokens_for(options, prompt_length);
  decoding.stop_ids = options.ignore_eos && !grammar ? options.stop_token_ids : decoding.rules.stop_ids;
  decoding.stop_strings = options.stop;
  if (!options.ignore_eos && !grammar) add_all(decoding.stop_strings, defaults_.stop);
  decoding.rules.grammar = std::move(grammar);
  return decoding;
}

void prefer_greedy(GenerationOptions& options) {
  if (!options.temperature && !options.do_sample && !asks_for_cut(options)) options.temperature = 0;
}

}  // namespace shoal
