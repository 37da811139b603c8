#include "engine/reply_options.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace shoal {
namespace {

// Each way to constrain an output replaces the others, so that a request's key overrides any flag.
OptionField<GenerationOptions> constraint_field(std::optional<std::string> GenerationOptions::* member) {
  const auto set = [member](GenerationOptions& options, OptionValue value) {
    options.response_format = options.structured_outputs = std::nullopt;
    options.*member = std::get<std::string>(std::move(value));
  };
  return {OptionField<GenerationOptions>(member).get, set};
}

// An option that stands for one key of structured_outputs.
OptionField<GenerationOptions> shorthand_for(const char* key) {
  const auto set = [key](GenerationOptions& options, const OptionValue& value) {
    const auto* text = std::get_if<std::string>(&value);
    const OrderedJson held =
        text != nullptr ? OrderedJson(*text) : OrderedJson(std::get<std::vector<std::string>>(value));
    constraint_field(&GenerationOptions::structured_outputs).set(options, to_text({{key, held}}));
  };
  return {[](const GenerationOptions& /*options*/) { return OptionValue(); }, set};
}

// As in vLLM, a request's variables are added to those of the flag.
void add_template_variables(GenerationOptions& options, const OptionValue& value) {
  const std::string key = "chat_template_kwargs";
  OrderedJson added = parse_ordered_json(std::get<std::string>(value), key);
  if (!added.is_object()) throw BadKey(key, key + " must be an object");
  if (const OrderedJson thinks = added.value("enable_thinking", OrderedJson()); thinks.is_boolean()) {
    options.enable_thinking = thinks;
    added.erase("enable_thinking");
  }
  if (added.empty()) return;
  OrderedJson all = parse_ordered_json(options.chat_template_kwargs.value_or("{}"), key);
  all.update(added);
  options.chat_template_kwargs = to_text(all);
}

}  // namespace

OptionTable<GenerationOptions> reply_options() {
  using G = GenerationOptions;
  const OptionType json = takes::or_file(takes::json());
  return {{"response_format", constraint_field(&G::response_format), json,
           "Constrain the output, as in OpenAI's API"},
          {"structured_outputs", constraint_field(&G::structured_outputs), json,
           "Constrain the output, as in vLLM"},
          {"guided_json", shorthand_for("json"), json, "Write JSON that satisfies this schema"},
          {"guided_regex", shorthand_for("regex"), takes::text("REGEX"), "Write a text that matches this"},
          {"guided_choice", shorthand_for("choice"), takes::texts("TEXT"), "Write one of these texts"},
          {"guided_grammar", shorthand_for("grammar"), takes::or_file(takes::text("TEXT")),
           "Write a text of this grammar, in GBNF or Lark's syntax"},
          {"tools", &G::tools, json, "The functions that the model may call, as in OpenAI's API", kChatOnly},
          {"tool_choice", &G::tool_choice, takes::json("none|auto|required|NAME"),
           "Whether a tool must be called, or which (default: auto)", kChatOnly},
          {"parallel_tool_calls", &G::parallel_tool_calls, takes::toggle(),
           "Allow several tool calls in a reply", kChatOnly},
          {"reasoning_effort", &G::reasoning_effort, takes::text("low|medium|high"),
           "How long to think, for chat templates that ask", kChatOnly},
          {"chat_template_kwargs",
           {OptionField<G>(&G::chat_template_kwargs).get, add_template_variables},
           json,
           "Further variables for the chat template",
           kChatOnly,
           {"default_chat_template_kwargs"}}};
}

}  // namespace shoal
