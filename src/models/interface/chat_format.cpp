#include "models/interface/chat_format.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "text/reply/reply_rules.h"
#include "text/reply/tagged_syntax.h"
#include "text/strings.h"

namespace shoal {
namespace {

// Stands for a message's text when a template is tried out.
constexpr const char* kProbe = "Zq7probe";

// Empty if the template refuses these messages.
std::string try_to_render(const ChatTemplate& chat, const OrderedJson& messages,
                          const OrderedJson& tools = nullptr) try {
  return chat.render({{"messages", messages}, {"tools", tools}});
} catch (const InputError&) {
  return {};
}

OrderedJson parts_of(const Message& message) {
  OrderedJson parts = OrderedJson::array();
  for (const Message::Part& part : message.parts) {
    OrderedJson& added = parts.emplace_back(OrderedJson{{"type", part.is_image ? "image" : "text"}});
    if (!part.is_image) added["text"] = part.text;
  }
  return parts;
}

// Templates take the arguments as an object, where OpenAI's API has them as text.
OrderedJson call_for_template(const ToolCall& call) {
  const std::string origin = fmt::format("the arguments of the call to {}", call.name);
  OrderedJson arguments = parse_ordered_json(trimmed(call.arguments).empty() ? "{}" : call.arguments, origin);
  OrderedJson written = {{"type", "function"},
                         {"function", {{"name", call.name}, {"arguments", std::move(arguments)}}}};
  if (!call.id.empty()) written["id"] = call.id;
  return written;
}

}  // namespace

ChatFormat::ChatFormat(std::string family, TextFiles text, std::string image_marks,
                       const std::string& withheld)
    : family_(std::move(family)), text_(std::move(text)), image_marks_(std::move(image_marks)) {
  try {
    template_ = ChatTemplate::load(text_.folder, text_.chat_template, withheld);
  } catch (const InputError& error) {
    if (text_.chat_template) throw;
    // Raw prompts and token ids still work.
    template_problem_ = error.what();
  }
  takes_strings_ = takes(kProbe);
  takes_parts_ = takes(parts_of({.parts = {{kProbe}}}));
}

// A template that expects strings prints a list as Python would, with quotes around the text.
bool ChatFormat::takes(const OrderedJson& content) const {
  if (!template_) return false;
  const std::string prompt =
      try_to_render(*template_, OrderedJson::array({{{"role", "user"}, {"content", content}}}));
  return prompt.find(kProbe) != std::string::npos &&
         prompt.find(fmt::format("'text': '{}'", kProbe)) == std::string::npos;
}

// Plain text goes as a string wherever it can, since some templates take parts from the user alone.
OrderedJson ChatFormat::content_of(const Message& message) const {
  const bool is_plain = image_marks_.empty() || (message.parts.size() == 1 && !message.parts[0].is_image);
  if (takes_parts_ && !(is_plain && takes_strings_)) return parts_of(message);
  // A template that refuses both probes may still take this conversation.
  if (!takes_parts_ && !takes_strings_ && !image_marks_.empty()) return parts_of(message);
  Message marked = message;
  for (Message::Part& part : marked.parts) {
    if (part.is_image) part = {image_marks_};
  }
  return text_of(marked);
}

OrderedJson ChatFormat::turn_of(const Message& message) const {
  OrderedJson turn = {{"role", message.role}, {"content", content_of(message)}};
  if (message.name) turn["name"] = *message.name;
  if (message.tool_call_id) turn["tool_call_id"] = *message.tool_call_id;
  for (const ToolCall& call : message.tool_calls) turn["tool_calls"].push_back(call_for_template(call));
  if (message.reasoning) {
    // Templates know it by three names, and those that read the last refuse it beside both text and calls.
    turn["reasoning_content"] = turn["reasoning"] = *message.reasoning;
    if (message.tool_calls.empty() || text_of(message).empty()) turn["thinking"] = *message.reasoning;
  }
  return turn;
}

// The template is tried out on a tool and a call to it.
std::unique_ptr<const ReplySyntax> ChatFormat::reply_syntax() const {
  ReplyHabits habits;
  if (!template_) return make_tagged_syntax(habits);
  for (const ThinkingTags& tags : kThinkingTags) {
    if (habits.shows_thinking) break;
    habits.shows_thinking = template_->mentions(tags.opening) || template_->mentions(tags.closing);
    if (habits.shows_thinking || (text_.loaded != nullptr && text_.loaded->find(tags.closing))) {
      habits.thinking = tags;
    }
  }
  const OrderedJson parameters = {{"type", "object"},
                                  {"properties", {{"a", {{"type", "string"}, {"description", "b"}}}}}};
  const OrderedJson tools = OrderedJson::array(
      {{{"type", "function"},
        {"function", {{"name", kProbe}, {"description", "c"}, {"parameters", parameters}}}}});
  OrderedJson messages = OrderedJson::array({turn_of({"user", {{"Hi"}}})});
  const std::string offer = try_to_render(*template_, messages, tools);
  messages.push_back(turn_of(
      {.role = "assistant", .parts = {{""}}, .tool_calls = {{"a23456789", kProbe, R"({"a": "b"})"}}}));
  habits.shows_tools = offer.find(kProbe) != std::string::npos;
  if (habits.shows_tools) {
    habits.calls = &CallStyle::shown_by(offer + try_to_render(*template_, messages, tools));
  }
  return make_tagged_syntax(habits);
}

// The special token that the template puts after the model's turn is the one that it was taught to end with.
std::vector<int32_t> ChatFormat::stop_ids() const {
  if (!template_ || text_.loaded == nullptr) return {};
  const std::string conversation = try_to_render(
      *template_,
      OrderedJson::array({{{"role", "user"}, {"content", content_of({.parts = {{"Hi"}}})}},
                          {{"role", "assistant"}, {"content", content_of({.parts = {{kProbe}}})}}}));
  const size_t turn = conversation.rfind(kProbe);
  if (turn == std::string::npos) return {};
  const std::vector<int32_t> after = text_.loaded->encode(
      trimmed(std::string_view(conversation).substr(turn + std::string_view(kProbe).size())));
  if (after.empty() || !text_.loaded->is_special(after.front())) return {};
  return {after.front()};
}

Prompt ChatFormat::make_prompt(const Request& request) const {
  if (!request.images.empty()) fail("this {} model reads text only, but the request has an image", family_);
  if (!request.input_ids.empty()) return {request.input_ids};
  if (request.prompt && (request.options.raw || !has_chat_format())) {
    return {text_.tokenizer().encode_with_special_tokens(*request.prompt)};
  }
  return {encode_conversation(request)};
}

std::vector<int32_t> ChatFormat::encode_conversation(const Request& request) const {
  const Tokenizer& tokenizer = text_.tokenizer();
  // The template writes any special tokens itself.
  return tokenizer.encode(render_conversation(request));
}

std::string ChatFormat::render_conversation(const Request& request) const {
  if (template_problem_) throw InputError(*template_problem_);
  if (!template_) {
    fail(
        "{}: no chat template; give one with --chat-template, name a folder that has one with --tokenizer, "
        "or send a raw prompt",
        text_.folder.string());
  }
  OrderedJson variables = variables_for_template(request.options);
  variables.update({{"messages", OrderedJson::array()},
                    {"tools", tools_for_template(request.options)},
                    {"add_generation_prompt", true}});
  for (const Message& message : conversation_of(request)) variables["messages"].push_back(turn_of(message));
  return template_->render(variables);
}

}  // namespace shoal
