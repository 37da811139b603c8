#include "models/chat_format.h"

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace shoal {
namespace {

OrderedJson parts_of(const Message& message) {
  OrderedJson parts = OrderedJson::array();
  for (const Message::Part& part : message.parts) {
    OrderedJson& added = parts.emplace_back(OrderedJson{{"type", part.is_image ? "image" : "text"}});
    if (!part.is_image) added["text"] = part.text;
  }
  return parts;
}

}  // namespace

ChatFormat::ChatFormat(std::string family, TextFiles text, Content content)
    : family_(std::move(family)), text_(std::move(text)), content_(content) {
  try {
    // PaddleOCR-VL's template wants a picture's three tokens under that name, and defines it unless given it.
    template_ = ChatTemplate::load(text_.folder, content == Content::parts ? "image_token" : "");
  } catch (const InputError& error) {
    // Raw prompts and token ids still work.
    template_problem_ = error.what();
  }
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
  if (template_problem_) throw InputError(*template_problem_);
  if (!template_) {
    fail("{}: no chat template; name a folder that has one with --tokenizer, or send a raw prompt",
         text_.folder.string());
  }
  OrderedJson variables = {{"messages", OrderedJson::array()}, {"add_generation_prompt", true}};
  for (const Message& message : conversation_of(request)) {
    variables["messages"].push_back(
        {{"role", message.role},
         {"content", content_ == Content::parts ? parts_of(message) : OrderedJson(text_of(message))}});
    if (message.name) variables["messages"].back()["name"] = *message.name;
  }
  if (const std::optional<bool> thinks = request.options.enable_thinking) {
    variables["enable_thinking"] = *thinks;
  }
  // The template writes any special tokens itself.
  return tokenizer.encode(template_->render(variables));
}

}  // namespace shoal
