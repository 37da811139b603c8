#include "text/chat_template.h"

#include <nlohmann/json.hpp>

#include <map>
#include <utility>

#include "base/error.h"
#include "base/text_file.h"
#include "text/jinja/budget.h"
#include "text/jinja/from_json.h"
#include "text/jinja/parser.h"
#include "text/jinja/renderer.h"
#include "text/tokenizer_settings.h"
#include "text/utf8.h"

namespace shoal {
namespace {

using Source = ChatTemplate::Source;

std::optional<Source> source_in(const JsonObject& config) {
  constexpr std::string_view kKey = "chat_template";
  if (!config.has(kKey)) return std::nullopt;
  const std::string origin = fmt::format("{}: {}", config.origin(), kKey);
  if (config.is_text(kKey)) return Source{config.required<std::string>(kKey), origin};
  for (const JsonObject& entry : config.list<JsonObject>(kKey)) {
    // transformers writes a list of names and templates, and also reads an object of templates by name.
    if (entry.has("default")) return Source{entry.required<std::string>("default"), origin};
    if (entry.get<std::string>("name", "") == "default") {
      return Source{entry.required<std::string>("template"), origin};
    }
  }
  config.reject(kKey, "lists no template named \"default\"");
}

std::optional<Source> find_source(const Path& folder, const JsonObject& config) {
  if (const Path file = folder / "chat_template.jinja"; path_exists(file)) {
    return Source{read_text(file), file};
  }
  for (const char* name : {"chat_template.json", "processor_config.json"}) {
    if (auto source = source_in(JsonObject::load_if_present(folder / name))) return source;
  }
  return source_in(config);
}

}  // namespace

struct ChatTemplate::Program {
  jinja::Block statements;
  std::string origin;
  NamedTokens tokens;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

ChatTemplate::Source ChatTemplate::Source::of_flag(const std::string& value) {
  // A mistyped file name must not pass for a template.
  const bool is_template = value.find("{{") != std::string::npos || value.find("{%") != std::string::npos;
  if (is_template) return {value, "--chat-template"};
  if (!value.ends_with(".json")) return {read_text(value), value};
  const std::optional<Source> source = source_in(JsonObject::load(value));
  if (!source) fail("{}: chat_template is missing", value);
  return *source;
}

std::optional<ChatTemplate> ChatTemplate::load(const Path& folder, const std::optional<Source>& given,
                                               const std::string& withheld) {
  const JsonObject config = JsonObject::load_if_present(folder / "tokenizer_config.json");
  const std::optional<Source> source = given ? given : find_source(folder, config);
  if (!source) return std::nullopt;
  require_valid_utf8(source->text, source->origin);
  NamedTokens tokens = read_named_tokens(folder, config);
  tokens.erase(withheld);
  return ChatTemplate(std::make_shared<const Program>(Program{
      jinja::parse(source->text, source->origin, jinja::Dialect::chat), source->origin, std::move(tokens)}));
}

std::string ChatTemplate::render(const OrderedJson& variables) const {
  if (!variables.is_object()) fail("a chat template's variables must be a JSON object");
  const jinja::Budget budget;
  jinja::Variables values = jinja::variables_of(variables);
  values.insert(program_->tokens.begin(), program_->tokens.end());
  // transformers always passes these three.
  values.insert({{"tools", jinja::None()}, {"documents", jinja::None()}, {"add_generation_prompt", false}});
  return jinja::render(program_->statements, std::move(values), program_->origin, jinja::Dialect::chat);
}

}  // namespace shoal
