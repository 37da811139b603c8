#include "text/chat_template.h"

#include <nlohmann/json.hpp>

#include <limits>
#include <map>
#include <utility>

#include "core/error.h"
#include "core/text_file.h"
#include "text/jinja/budget.h"
#include "text/jinja/parser.h"
#include "text/jinja/renderer.h"
#include "text/utf8.h"

namespace shoal {
namespace {

using NamedTokens = std::map<std::string, std::string>;

struct Source {
  std::string text;
  std::string origin;
};

std::optional<Source> source_in(const JsonObject& config) {
  constexpr std::string_view kKey = "chat_template";
  if (!config.has(kKey)) return std::nullopt;
  const std::string origin = fmt::format("{}: {}", config.origin(), kKey);
  if (config.is_text(kKey)) return Source{config.required<std::string>(kKey), origin};
  for (const JsonObject& entry : config.list<JsonObject>(kKey)) {
    if (entry.required<std::string>("name") == "default") {
      return Source{entry.required<std::string>("template"), origin};
    }
  }
  config.reject(kKey, "lists no template named \"default\"");
}

std::optional<Source> find_source(const Path& folder, const JsonObject& config) {
  if (const Path file = folder / "chat_template.jinja"; path_exists(file)) {
    return Source{read_text(file), file};
  }
  if (auto source = source_in(JsonObject::load_if_present(folder / "chat_template.json"))) return source;
  return source_in(config);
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

jinja::Value checked_text(const std::string& text) {
  require_valid_utf8(text, "a string");
  return text;
}

jinja::Value to_value(const OrderedJson& json, int depth) {
  constexpr int kMaxDepth = 128;
  if (depth > kMaxDepth) fail("nested more than {} deep", kMaxDepth);
  if (json.is_array()) {
    jinja::List items;
    for (const OrderedJson& item : json) items.push_back(to_value(item, depth + 1));
    return items;
  }
  if (json.is_object()) {
    jinja::Dict entries;
    for (const auto& entry : json.items()) {
      entries.emplace_back(checked_text(entry.key()), to_value(entry.value(), depth + 1));
    }
    return entries;
  }
  if (json.is_string()) return checked_text(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (!json.is_number()) return jinja::None();
  const bool is_too_large =
      json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
  return json.is_number_float() || is_too_large ? jinja::Value(json.get<double>()) : json.get<int64_t>();
}

}  // namespace

struct ChatTemplate::Program {
  jinja::Block statements;
  std::string origin;
  NamedTokens tokens;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

std::optional<ChatTemplate> ChatTemplate::load(const Path& folder, const std::string& withheld) {
  const JsonObject config = JsonObject::load_if_present(folder / "tokenizer_config.json");
  const std::optional<Source> source = find_source(folder, config);
  if (!source) return std::nullopt;
  require_valid_utf8(source->text, source->origin);
  NamedTokens tokens = read_named_tokens(folder, config);
  tokens.erase(withheld);
  return ChatTemplate(std::make_shared<const Program>(
      Program{jinja::parse(source->text, source->origin), source->origin, std::move(tokens)}));
}

std::string ChatTemplate::render(const OrderedJson& variables) const {
  if (!variables.is_object()) fail("a chat template's variables must be a JSON object");
  const jinja::Budget budget;
  // transformers always passes these three.
  jinja::Variables values = {
      {"tools", jinja::None()}, {"documents", jinja::None()}, {"add_generation_prompt", false}};
  for (const auto& [name, token] : program_->tokens) values[name] = token;
  for (const auto& entry : variables.items()) {
    values[entry.key()] = blaming(entry.key(), [&] { return to_value(entry.value(), 0); });
  }
  return jinja::render(program_->statements, std::move(values), program_->origin);
}

}  // namespace shoal
