#include "apps/cli/spellings.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/error.h"
#include "text/strings.h"

namespace shoal::cli {
namespace {

// vLLM's switches that ask for what Shoal does anyway, or that concern only vLLM's workings.
constexpr auto kIdleSwitches = std::to_array<std::string_view>(
    {"async-scheduling", "disable-custom-all-reduce", "disable-log-requests", "disable-log-stats",
     "disable-uvicorn-access-log", "enable-auto-tool-choice", "enable-chunked-prefill", "enable-log-requests",
     "enable-lora", "fully-sharded-loras", "trust-remote-code"});

// Likewise its flags with a value. Where values are listed, any other asks for something that Shoal lacks.
const std::map<std::string_view, std::vector<std::string_view>>& idle_flags() {
  static const std::map<std::string_view, std::vector<std::string_view>> flags = {
      {"block-size", {}},
      {"config-format", {"auto", "hf"}},
      {"cpu-offload-gb", {"0"}},
      {"distributed-executor-backend", {}},
      {"generation-config", {"auto"}},
      {"guided-decoding-backend", {"auto", "xgrammar"}},
      {"kv-cache-dtype", {"auto"}},
      {"load-format", {"auto", "safetensors", "bitsandbytes"}},
      {"lora-dtype", {"auto"}},
      {"max-cpu-loras", {}},
      {"max-log-len", {}},
      {"max-lora-rank", {}},
      {"max-loras", {}},
      {"max-seq-len-to-capture", {}},
      {"reasoning-parser", {}},
      {"runner", {"auto", "generate"}},
      {"swap-space", {}},
      {"task", {"auto", "generate"}},
      {"tokenizer-mode", {"auto"}},
      {"tool-call-parser", {}},
      {"uvicorn-log-level", {}}};
  return flags;
}

std::vector<std::string> spellings_of_flag(const Flag& flag) {
  std::vector<std::string> names = {flag.name};
  for (const std::string_view spelling : flag.spellings) names.push_back(with_dashes(spelling));
  return names;
}

bool is_boolean(const Flag& flag) {
  return flag.type.kind == OptionType::Kind::toggle || flag.type.kind == OptionType::Kind::truth;
}

bool takes_bare_words(const Flag& flag) { return (flag.traits & kTakesBareWords) != 0; }

bool looks_like_flag(std::string_view word) {
  return word.size() > 1 && word.starts_with('-') && !parse_number(word);
}

class Respeller {
 public:
  Respeller(std::span<const std::string> words, std::span<const Flag> flags)
      : unread_(words), flags_(flags) {}

  std::vector<std::string> respell_all() {
    while (!unread_.empty()) {
      const std::string& word = take();
      if (word == "-h" || word == "--help") return {word};
      if (looks_like_flag(word)) {
        read_flag(word);
      } else if (const auto bare = std::ranges::find_if(flags_, takes_bare_words); bare != flags_.end()) {
        respelled_.push_back(fmt::format("--{}={}", bare->name, word));
      } else {
        bare_words_.push_back(word);
      }
    }
    const bool has_model = std::ranges::any_of(
        respelled_, [](const std::string& it) { return it == "--model" || it.starts_with("--model="); });
    if (bare_words_.size() > (has_model ? 0 : 1)) {
      fail("'{}' belongs to no flag, and the model is named already; put a value with spaces in quotes",
           bare_words_.back());
    }
    if (!bare_words_.empty()) respelled_.push_back("--model=" + bare_words_.front());
    return std::move(respelled_);
  }

 private:
  const std::string& take() { return std::exchange(unread_, unread_.subspan(1)).front(); }

  bool is_value_next(const Flag& flag) const {
    const std::string& placeholder = flag.type.placeholder;
    if (placeholder.empty() || unread_.empty()) return false;
    return !placeholder.starts_with('[') || !looks_like_flag(unread_.front());
  }

  void read_flag(const std::string& word) {
    const size_t equals = word.find('=');
    const std::string typed = word.substr(0, equals);
    const std::string name = with_dashes(typed.substr(typed.starts_with("--") ? 2 : 1));
    const std::string attached = equals == std::string::npos ? "" : word.substr(equals);
    const auto take_value = [&] {
      if (attached.empty() && unread_.empty()) fail("{} needs a value", typed);
      return attached.empty() ? take() : attached.substr(1);
    };
    const std::string affirmed = name.starts_with("no-") ? name.substr(3) : name;
    const Flag* negated = find_flag(flags_, affirmed);
    const Flag* flag = find_flag(flags_, name);
    if (typed == "-n") fail("-n is a flag of shoal-run, and stands before the command");
    if (flag != nullptr && flag->name == "lora-modules") {
      read_adapters(take_value());
    } else if (flag != nullptr && flag->name == "quantize" && find_flag(flags_, "weight-format") != nullptr) {
      read_quantization(take_value());
    } else if (flag != nullptr) {
      respelled_.push_back("--" + flag->name + attached);
      if (attached.empty() && is_value_next(*flag)) respelled_.push_back(take());
    } else if (negated != nullptr && is_boolean(*negated) && attached.empty()) {
      respelled_.push_back("--" + negated->name + "=false");
    } else if (name == "mm-processor-kwargs") {
      read_processor_kwargs(JsonObject::parse(take_value(), typed));
    } else if (name == "speculative-config" && find_flag(flags_, "draft-model") != nullptr) {
      read_speculative_config(JsonObject::parse(take_value(), typed));
    } else if (name == "limit-mm-per-prompt" && find_flag(flags_, "max-images") != nullptr) {
      read_image_limit(take_value(), typed);
    } else if (const auto idle = idle_flags().find(name); idle != idle_flags().end() && is_serving()) {
      const std::string value = take_value();
      if (idle->second.empty() || std::ranges::count(idle->second, value) > 0) return;
      fail("{} {} is not supported; leave it out, or make it {}", typed, value, idle->second.front());
    } else if (std::ranges::count(kIdleSwitches, affirmed) == 0) {
      fail("unknown flag {}; did you mean --{}?", typed, nearest_flag(flags_, name));
    }
  }

  // Elsewhere, --task or --runner is more likely a mistake than a line of vLLM's.
  bool is_serving() const { return find_flag(flags_, "port") != nullptr; }

  // A model's name may follow them.
  void read_adapters(const std::string& first) {
    respelled_.push_back("--lora-modules=" + first);
    while (!unread_.empty() && !looks_like_flag(unread_.front()) &&
           unread_.front().find_first_of("={") != std::string::npos) {
      respelled_.push_back("--lora-modules=" + take());
    }
  }

  // vLLM's flag also names the format that a checkpoint has already, and the kernels for it.
  void read_quantization(const std::string& value) {
    constexpr auto kStoredFormats = std::to_array<std::string_view>(
        {"awq", "compressed-tensors", "fbgemm_fp8", "fp8", "gptq", "modelopt"});
    const std::string format = value.substr(0, value.find("_marlin"));
    respelled_.push_back(std::ranges::count(kStoredFormats, format) > 0 ? "--weight-format=" + format
                                                                        : "--quantize=" + value);
  }

  // transformers nests some, as in {"size": {"longest_edge": 1024}}.
  void read_processor_kwargs(const JsonObject& kwargs) {
    for (const std::string& key : kwargs.keys()) {
      const Flag* flag = find_flag(flags_, key);
      if (key == "size") {
        read_processor_kwargs(kwargs.object(key));
      } else if (flag == nullptr || (flag->traits & kProcessorKwarg) == 0) {
        kwargs.reject(key, "is not supported; leave it out");
      } else {
        respelled_.push_back(
            fmt::format("--{}={}", flag->name, flag->type.to_text(flag->type.read(kwargs, key))));
      }
    }
  }

  void read_speculative_config(const JsonObject& config) {
    const auto method = config.get<std::string>("method", "draft_model");
    if (method != "draft_model" && method != "ngram") {
      config.reject("method", "must be draft_model or ngram, as for --draft-model and --speculate");
    }
    if (method == "draft_model") {
      respelled_.push_back("--draft-model=" + config.required<std::string>("model"));
    }
    if (method == "ngram" || config.optional<int64_t>("num_speculative_tokens")) {
      respelled_.push_back(fmt::format("--speculate={}", config.required<int64_t>("num_speculative_tokens")));
    }
    // Shoal chooses the length of a match and the draft model's place by itself.
    constexpr auto kKnownKeys =
        std::to_array<std::string_view>({"method", "model", "num_speculative_tokens", "prompt_lookup_min",
                                         "prompt_lookup_max", "draft_tensor_parallel_size"});
    for (const std::string& key : config.keys()) {
      if (std::ranges::count(kKnownKeys, key) == 0) config.reject(key, "is not supported; leave it out");
    }
  }

  // JSON, or the older image=2,video=0. Shoal takes no other media, whatever their limits.
  void read_image_limit(const std::string& value, const std::string& flag) {
    constexpr std::string_view kKey = "image=";
    if (trimmed(value).starts_with('{')) {
      if (const auto most = JsonObject::parse(value, flag).optional<int64_t>("image")) {
        respelled_.push_back(fmt::format("--max-images={}", *most));
      }
    } else if (const size_t place = value.find(kKey); place != std::string::npos) {
      const std::string rest = value.substr(place + kKey.size());
      respelled_.push_back("--max-images=" + rest.substr(0, rest.find(',')));
    } else {
      fail(R"({} must be like {{"image": 2}}, not '{}')", flag, value);
    }
  }

  std::span<const std::string> unread_;
  std::span<const Flag> flags_;
  std::vector<std::string> respelled_;
  std::vector<std::string> bare_words_;
};

}  // namespace

const Flag* find_flag(std::span<const Flag> flags, std::string_view name) {
  // It is no spelling of the option, since a request may well have the user's data under that key.
  const std::string dashed = with_dashes(name) == "json-schema" ? "guided-json" : with_dashes(name);
  const auto found = std::ranges::find_if(
      flags, [&](const Flag& it) { return std::ranges::count(spellings_of_flag(it), dashed) > 0; });
  return found == flags.end() ? nullptr : &*found;
}

std::string nearest_flag(std::span<const Flag> flags, std::string_view name) {
  constexpr size_t kLeastStem = 4;
  const std::string typed = with_dashes(lower_case(name));
  std::vector<std::string> known;
  for (const Flag& flag : flags) std::ranges::move(spellings_of_flag(flag), std::back_inserter(known));
  std::erase_if(known, [](const std::string& it) { return it.size() == 1; });
  // A flag that was cut short is as near as one with a slip.
  return std::ranges::min(known, {}, [&](const std::string& it) {
    const int64_t distance = edit_distance(typed, it);
    const bool is_stem = typed.size() >= kLeastStem && it.starts_with(typed);
    return std::pair(is_stem ? std::min<int64_t>(distance, 2) : distance, distance);
  });
}

std::vector<std::string> respell(std::span<const std::string> words, std::span<const Flag> flags) {
  return Respeller(words, flags).respell_all();
}

}  // namespace shoal::cli
