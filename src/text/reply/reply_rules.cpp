#include "text/reply/reply_rules.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/units.h"
#include "text/grammar/formats.h"
#include "text/strings.h"

namespace shoal {
namespace {

constexpr int64_t kMaxConstraintBytes = 256 << 10;
constexpr size_t kMaxTools = 512;

// Runs `action` on the JSON in an option, and lays any problem to that key.
template <typename Action>
auto reading(const std::string& key, const std::string& text, const Action& action) try {
  return action(JsonObject::parse_keeping_order(
      fmt::format("{{\"{}\":{}}}", key, to_text(parse_ordered_json(text, key))), ""));
} catch (const InputError& error) {
  const std::string_view message = error.what();
  throw BadKey(key, std::string(message.substr(message.starts_with(": ") ? 2 : 0)));
}

void refuse_other_keys(const JsonObject& object, std::initializer_list<std::string_view> known) {
  for (const std::string& key : object.keys()) {
    if (object.has(key) && std::ranges::count(known, key) == 0) {
      object.reject(key, fmt::format("is not supported; the keys here are {}", fmt::join(known, ", ")));
    }
  }
}

std::string constraint_in(const JsonObject& object, std::string_view key) {
  std::string text = object.as_written(key);
  if (std::ssize(text) > kMaxConstraintBytes) {
    object.reject(key, fmt::format("is too large: {}, where the limit is {}", format_bytes(std::ssize(text)),
                                   format_bytes(kMaxConstraintBytes)));
  }
  return text;
}

OrderedJson json_format_in(const JsonObject& object, std::string_view key, const std::string& origin) {
  const OrderedJson schema = parse_ordered_json(constraint_in(object, key), origin);
  return blaming(origin, [&] { return formats::json(schema); });
}

OrderedJson any_object() { return {{"type", "object"}}; }

void read_response_format(const JsonObject& format, ReplyRules& rules) {
  refuse_other_keys(format, {"type", "json_schema"});
  const auto type = format.required<std::string>("type");
  if (type == "json_schema") {
    const auto named = format.required<JsonObject>("json_schema");
    refuse_other_keys(named, {"name", "description", "schema", "strict"});
    rules.answer = json_format_in(named, "schema", "response_format");
  } else if (type == "json_object") {
    rules.answer = formats::json(any_object());
  } else if (type != "text") {
    format.reject("type", fmt::format("is {}, but must be text, json_object or json_schema", type));
  }
}

void read_structured_outputs(const JsonObject& outputs, ReplyRules& rules) {
  // The last three ask for what is done anyway.
  refuse_other_keys(outputs, {"json", "json_object", "regex", "choice", "grammar", "disable_fallback",
                              "disable_any_whitespace", "disable_additional_properties"});
  std::vector<OrderedJson> given;
  if (outputs.has("json")) given.push_back(json_format_in(outputs, "json", "structured_outputs"));
  if (outputs.get("json_object", false)) given.push_back(formats::json(any_object()));
  if (outputs.optional<std::string>("regex")) {
    const std::string pattern = constraint_in(outputs, "regex");
    given.push_back(blaming("structured_outputs", [&] { return formats::regex(pattern); }));
  }
  if (outputs.optional<std::string>("grammar")) {
    given.push_back(formats::grammar(constraint_in(outputs, "grammar")));
  }
  rules.is_answer_exact = outputs.has("regex") || outputs.has("grammar");
  if (outputs.has("choice")) {
    constraint_in(outputs, "choice");
    std::vector<OrderedJson> choices;
    for (const std::string& choice : outputs.list<std::string>("choice")) {
      choices.push_back(formats::literal(choice));
      rules.is_answer_exact |= trimmed(choice) != choice;
    }
    if (choices.empty()) outputs.reject("choice", "must hold at least one text");
    given.push_back(formats::one_of(choices));
  }
  if (given.size() > 1) {
    fail("structured_outputs must have just one of json, json_object, regex, choice and grammar");
  }
  if (!given.empty()) rules.answer = given.front();
}

// transformers also takes a function's description by itself.
Tool read_tool(const JsonObject& entry) {
  if (entry.get<std::string>("type", "function") != "function") entry.reject("type", "must be function");
  const JsonObject function = entry.optional<JsonObject>("function").value_or(entry);
  Tool tool = {function.required<std::string>("name"),
               {{"type", "object"}, {"properties", OrderedJson::object()}},
               function.get("strict", false)};
  if (tool.name.empty() || tool.name.find_first_of(" \t\n\r\"\\<>[]{}") != std::string::npos) {
    function.reject("name", "must be a word without spaces, quotes or brackets");
  }
  if (!function.object("parameters").keys().empty()) {
    tool.parameters = parse_ordered_json(constraint_in(function, "parameters"), "tools");
    tool.parameters.emplace("type", "object");
  }
  return tool;
}

std::vector<Tool> read_tools(const JsonObject& holder) {
  const std::vector<JsonObject> entries = holder.list<JsonObject>("tools");
  if (entries.size() > kMaxTools) holder.reject("tools", fmt::format("holds more than {} tools", kMaxTools));
  std::vector<Tool> tools;
  for (const JsonObject& entry : entries) {
    Tool tool = read_tool(entry);
    if (std::ranges::count(tools, tool.name, &Tool::name) > 0) {
      holder.reject("tools", fmt::format("holds two tools named {}", tool.name));
    }
    tools.push_back(std::move(tool));
  }
  return tools;
}

std::string read_chosen_name(const JsonObject& holder) {
  const JsonObject choice = holder.object("tool_choice");
  if (choice.get<std::string>("type", "function") != "function") choice.reject("type", "must be function");
  return choice.optional<JsonObject>("function").value_or(choice).required<std::string>("name");
}

void apply_tool_choice(const std::string& choice, ReplyRules& rules) {
  if (choice == "none") rules.tools.clear();
  if (choice == "none" || choice == "auto") return;
  rules.must_call = true;
  if (choice == "required") {
    if (rules.tools.empty()) throw BadKey("tool_choice", "tool_choice is required, but there are no tools");
    return;
  }
  const std::string name =
      choice.starts_with('{') ? reading("tool_choice", choice, read_chosen_name) : choice;
  const Tool* tool = rules.find_tool(name);
  if (tool == nullptr) {
    throw BadKey(
        "tool_choice",
        fmt::format("tool_choice is {}, but must be none, auto, required or one of the tools", name));
  }
  rules.tools = {*tool};
  rules.may_call_several = false;
}

}  // namespace

ReplyRules ReplyRules::read(const GenerationOptions& options) {
  ReplyRules rules = {.may_call_several = options.parallel_tool_calls};
  const auto read_answer = [&](const std::string& key, const std::optional<std::string>& text,
                               auto read_one) {
    if (!text) return;
    if (rules.answer) {
      throw BadKey(key, fmt::format("{} is given beside {}; keep one", key, rules.answer_key));
    }
    reading(key, *text, [&](const JsonObject& holder) { read_one(holder.object(key), rules); });
    rules.answer_key = key;
  };
  read_answer("response_format", options.response_format, read_response_format);
  read_answer("structured_outputs", options.structured_outputs, read_structured_outputs);
  if (options.tools) rules.tools = reading("tools", *options.tools, read_tools);
  apply_tool_choice(options.tool_choice.value_or("auto"), rules);
  if (rules.needs_grammar()) {
    for (const Tool& tool : rules.tools) rules.arguments_of(tool);
  }
  rules.may_think = variables_for_template(options).value("enable_thinking", OrderedJson()) != false;
  return rules;
}

bool ReplyRules::needs_grammar() const {
  return answer || must_call || std::ranges::any_of(tools, &Tool::is_strict);
}

OrderedJson ReplyRules::arguments_of(const Tool& tool, std::string_view style) const try {
  return formats::json(must_call || tool.is_strict ? tool.parameters : any_object(), style);
} catch (const InputError& error) {
  throw BadKey("tools", fmt::format("tools: the parameters of {}: {}", tool.name, error.what()));
}

const Tool* ReplyRules::find_tool(std::string_view name) const {
  const auto found = std::ranges::find(tools, name, &Tool::name);
  return found == tools.end() ? nullptr : &*found;
}

OrderedJson tools_for_template(const GenerationOptions& options) {
  const OrderedJson tools = parse_ordered_json(options.tools.value_or("[]"), "tools");
  if (tools.empty()) return nullptr;
  return tools.is_array() ? tools : OrderedJson::array({tools});
}

OrderedJson variables_for_template(const GenerationOptions& options) {
  // In transformers these are arguments of apply_chat_template, and no variables.
  constexpr auto kReserved = std::to_array<std::string_view>(
      {"messages", "tools", "add_generation_prompt", "continue_final_message", "chat_template", "tokenize"});
  const std::string key = "chat_template_kwargs";
  OrderedJson variables = OrderedJson::object();
  if (options.chat_template_kwargs) {
    variables = reading(key, *options.chat_template_kwargs, [&](const JsonObject& holder) {
      for (const std::string_view name : kReserved) holder.object(key).require_neutral(name);
      return parse_ordered_json(holder.as_written(key), key);
    });
  }
  if (options.enable_thinking) variables["enable_thinking"] = *options.enable_thinking;
  if (options.reasoning_effort) variables["reasoning_effort"] = *options.reasoning_effort;
  return variables;
}

}  // namespace shoal
