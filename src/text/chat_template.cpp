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

constexpr std::string_view kDefault = "default";

std::optional<Source> source_in(const JsonObject& config, std::string_view name = kDefault) {
  constexpr std::string_view kKey = "chat_template";
  if (!config.has(kKey)) return std::nullopt;
  const std::string origin = fmt::format("{}: {}", config.origin(), kKey);
  if (config.is_text(kKey)) return Source{config.required<std::string>(kKey), origin};
  for (const JsonObject& entry : config.list<JsonObject>(kKey)) {
    // transformers writes a list of names and templates, and also reads an object of templates by name.
    if (entry.has(name)) return Source{entry.required<std::string>(name), origin};
    if (entry.get<std::string>("name", "") == name) {
      return Source{entry.required<std::string>("template"), origin};
    }
  }
  if (name != kDefault) return source_in(config);
  config.reject(kKey, "lists no template named \"default\"");
}

// The default one, unless there is one of this name.
std::optional<Source> find_source(const Path& folder, const JsonObject& config, std::string_view name) {
  const Path named = folder / "additional_chat_templates" / fmt::format("{}.jinja", name);
  for (const Path& file : {named, folder / "chat_template.jinja"}) {
    if (path_exists(file)) return Source{read_text(file), file};
  }
  for (const char* file : {"chat_template.json", "processor_config.json"}) {
    if (auto source = source_in(JsonObject::load_if_present(folder / file), name)) return source;
  }
  return source_in(config, name);
}

}  // namespace

struct ChatTemplate::Program {
  Source source;
  jinja::Block statements;
  std::optional<std::string> problem;  // in place of those; it must not keep chats without tools from running
  NamedTokens tokens;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Program> usual, std::shared_ptr<const Program> for_tools)
    : usual_(std::move(usual)), for_tools_(std::move(for_tools)) {}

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
  const std::optional<Source> source = given ? given : find_source(folder, config, kDefault);
  if (!source) return std::nullopt;
  NamedTokens tokens = read_named_tokens(folder, config);
  tokens.erase(withheld);
  const auto compile = [&](const Source& it) {
    require_valid_utf8(it.text, it.origin);
    return std::make_shared<const Program>(
        Program{it, jinja::parse(it.text, it.origin, jinja::Dialect::chat), std::nullopt, tokens});
  };
  const std::shared_ptr<const Program> usual = compile(*source);
  try {
    const Source for_tools = given ? *given : find_source(folder, config, "tool_use").value_or(*source);
    return ChatTemplate(usual, for_tools.text == source->text ? usual : compile(for_tools));
  } catch (const InputError& error) {
    return ChatTemplate(usual, std::make_shared<const Program>(Program{.problem = error.what()}));
  }
}

bool ChatTemplate::mentions(std::string_view text) const {
  return usual_->source.text.find(text) != std::string::npos;
}

std::string ChatTemplate::render(const OrderedJson& variables) const {
  if (!variables.is_object()) fail("a chat template's variables must be a JSON object");
  const Program& program = variables.value("tools", OrderedJson()).is_null() ? *usual_ : *for_tools_;
  if (program.problem) throw InputError(*program.problem);
  const jinja::Budget budget;
  jinja::Variables values = jinja::variables_of(variables);
  values.insert(program.tokens.begin(), program.tokens.end());
  // transformers always passes these three.
  values.insert({{"tools", jinja::None()}, {"documents", jinja::None()}, {"add_generation_prompt", false}});
  return jinja::render(program.statements, std::move(values), program.source.origin, jinja::Dialect::chat);
}

}  // namespace shoal
