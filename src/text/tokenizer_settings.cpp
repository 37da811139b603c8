#include "text/tokenizer_settings.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "text/bpe/tokenizer_file.h"
#include "text/strings.h"

namespace shoal {
namespace {

// Whether a key such as eos_token or additional_special_tokens names it.
bool is_named(const Json& settings, const std::string& token) {
  if (settings.is_string()) return settings == token;
  return settings.is_structured() &&
         std::ranges::any_of(settings, [&](const Json& inner) { return is_named(inner, token); });
}

int64_t checked_id(int64_t id, const JsonObject& object, const std::string& key) {
  if (id < 0 || id > bpe::kMaxTokenId) object.reject(key, "has no valid token id");
  return id;
}

// Keeps the tokens that are already there. Keys such as add_bos_token hold no text, and are passed over.
void add_named_tokens(const Json& settings, NamedTokens& tokens) {
  for (const auto& entry : settings.items()) {
    const Json& token = entry.value().contains("content") ? entry.value()["content"] : entry.value();
    if (entry.key().ends_with("_token") && token.is_string()) {
      tokens.try_emplace(entry.key(), token.get<std::string>());
    }
  }
}

std::vector<Json> only_named_tokens(const Path& folder, const JsonObject& config) {
  std::vector<Json> tokens;
  const auto add = [&](const Json& token) {
    const Json& content = token.contains("content") ? token["content"] : token;
    if (content.is_string()) tokens.push_back({{"content", content}, {"special", true}});
  };
  // New tokens are numbered in this order.
  NamedTokens named = read_named_tokens(folder, config);
  for (const char* key :
       {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    if (const auto entry = named.extract(key)) add(entry.mapped());
  }
  for (const auto& [key, token] : named) add(token);
  const JsonObject both = config.has("added_tokens_decoder")
                              ? config
                              : config.over(JsonObject::load_if_present(folder / "special_tokens_map.json"));
  for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
    if (!both.has(key) || both.json()[key].empty()) continue;
    std::for_each(both.json()[key].begin(), both.json()[key].end(), add);
    if (both.json()[key].is_array()) break;  // a list replaces the older key; named tokens do not
  }
  return tokens;
}

bool is_of_class(const JsonObject& config, std::string_view name) {
  return config.get<std::string>("tokenizer_class", "").starts_with(name);
}

void set_byte_level_prefix(Json& step, bool adds_prefix) {
  if (!step.is_object()) return;
  if (step["type"] == "ByteLevel") step["add_prefix_space"] = adds_prefix;
  if (step["type"] != "Sequence") return;
  for (Json& inner : step["pretokenizers"]) set_byte_level_prefix(inner, adds_prefix);
}

void set_metaspace_prefix(Json& stages, bool adds_prefix, bool is_legacy) {
  const char* where = is_legacy ? "always" : "first";
  stages["normalizer"] = nullptr;
  stages["pre_tokenizer"] = {{"type", "Metaspace"},
                             {"replacement", "\u2581"},
                             {"prepend_scheme", adds_prefix ? where : "never"},
                             {"split", false}};
  Json decoders = Json::parse(R"([{"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "},
                                  {"type": "ByteFallback"}, {"type": "Fuse"}])");
  if (adds_prefix) decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}});
  stages["decoder"] = {{"type", "Sequence"}, {"decoders", decoders}};
}

// GPTQModel sets fix_mistral_regex in every checkpoint, but transformers heeds it only in these. The fixed
// pattern tells title case apart.
bool has_pattern_to_fix(const Path& folder, const JsonObject& stages) {
  constexpr int64_t kLargestExemptVocabulary = 100000;
  const JsonObject model = JsonObject::load_if_present(folder / "config.json");
  return model.get<std::string>("model_type", "").find("istral") != std::string::npos &&
         model.get<std::string>("transformers_version", "4").starts_with("4") &&
         model.object("text_config").over(model).get<int64_t>("vocab_size", 0) > kLargestExemptVocabulary &&
         stages.object("pre_tokenizer").json().dump().find("{Lt}") == std::string::npos;
}

}  // namespace

NamedTokens read_named_tokens(const Path& folder, const JsonObject& config) {
  const JsonObject older = JsonObject::load_if_present(folder / "special_tokens_map.json");
  NamedTokens tokens;
  // As in transformers, the older file prevails unless the configuration lists the added tokens.
  if (!config.has("added_tokens_decoder")) add_named_tokens(older.json(), tokens);
  add_named_tokens(config.json(), tokens);
  for (const char* key : {"extra_special_tokens", "model_specific_special_tokens"}) {
    if (config.has(key)) add_named_tokens(config.json()[key], tokens);
  }
  add_named_tokens(older.json(), tokens);
  return tokens;
}

std::vector<JsonObject> read_added_tokens(const Path& folder, const JsonObject& config) {
  std::map<int64_t, Json> by_id;
  const JsonObject listed = config.object("added_tokens_decoder");
  for (const std::string& key : listed.keys()) {
    by_id[checked_id(parse_integer(key).value_or(-1), listed, key)] = listed.required<JsonObject>(key).json();
  }
  if (by_id.empty()) {
    const JsonObject older = JsonObject::load_if_present(folder / "added_tokens.json");
    const JsonObject special = JsonObject::load_if_present(folder / "special_tokens_map.json");
    for (const std::string& token : older.keys()) {
      Json& entry = by_id[checked_id(older.required<int64_t>(token), older, token)] = {{"content", token}};
      if (is_named(special.json(), token) || is_named(config.json(), token)) entry["special"] = true;
    }
  }
  std::vector<JsonObject> tokens;
  for (auto& [id, token] : by_id) {
    token["id"] = id;
    tokens.push_back(JsonObject::of(token, config.origin()));
  }
  for (const Json& token : only_named_tokens(folder, config)) {
    tokens.push_back(JsonObject::of(token, config.origin()));
  }
  return tokens;
}

JsonObject with_prefix_settings(const JsonObject& stages, const JsonObject& config) {
  const std::optional<bool> adds_prefix = config.optional<bool>("add_prefix_space");
  Json changed = stages.json();
  // Byte-level tokenizers that only borrow Llama's class keep their stages.
  if (is_of_class(config, "LlamaTokenizer") && stages.object("model").get("byte_fallback", false) &&
      (adds_prefix || config.has("legacy"))) {
    set_metaspace_prefix(changed, adds_prefix.value_or(true), config.get("legacy", false));
  } else if (adds_prefix && (is_of_class(config, "Qwen") || is_of_class(config, "GPT2"))) {
    set_byte_level_prefix(changed["pre_tokenizer"], *adds_prefix);
  }
  return JsonObject::of(std::move(changed), stages.origin());
}

void refuse_tokenizer_settings(const Path& folder, const JsonObject& stages, const JsonObject& config) {
  config.require_neutral("sanitize_control_tokens", "false");
  if (config.get("clean_up_tokenization_spaces", false)) {
    config.require_neutral("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
                           "false");
  }
  if (config.get("fix_mistral_regex", false) && has_pattern_to_fix(folder, stages)) {
    config.require_neutral("fix_mistral_regex", "false");
  }
}

}  // namespace shoal
