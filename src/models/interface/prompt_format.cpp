#include "models/interface/prompt_format.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/reply/tagged_syntax.h"

namespace shoal {

const Tokenizer& TextFiles::tokenizer() const {
  if (loaded != nullptr) return *loaded;
  if (usual_source.empty()) {
    fail(
        "{}: no tokenizer.json or tokenizer.model; name a folder that has one with --tokenizer, or send "
        "input_ids",
        folder.string());
  }
  fail(
      "{0}: no tokenizer.json or tokenizer.model, as this model uses another's; fetch that with `hf download "
      "{1} "
      "tokenizer.model tokenizer_config.json special_tokens_map.json` and add --tokenizer {1}",
      folder.string(), usual_source);
}

void TextFiles::require_room_for_image(int64_t tokens, int64_t images_so_far, int64_t images) const {
  if (tokens < context || images_so_far == 0) return;
  fail("the prompt is too long: {} of its {} images already take {} tokens, in a context of {}",
       images_so_far, images, tokens, context);
}

int32_t TextFiles::id_of(std::string_view token) const {
  const std::optional<int32_t> id = tokenizer().find(token);
  if (!id) fail("{}: the tokenizer lacks {}, which the model needs", folder.string(), token);
  return *id;
}

std::unique_ptr<const ReplySyntax> PromptFormat::reply_syntax() const { return make_tagged_syntax({}); }

std::string text_of(const Message& message) {
  std::string text;
  for (const Message::Part& part : message.parts) {
    if (!part.is_image) text += (text.empty() ? "" : "\n") + part.text;
  }
  return text;
}

std::vector<Message> conversation_of(const Request& request) {
  std::vector<Message> messages = request.messages;
  if (request.prompt) messages.push_back({"user", {{*request.prompt}}});
  int64_t unplaced = std::ssize(request.images);
  for (const Message& message : messages) {
    unplaced -= std::ranges::count(message.parts, true, &Message::Part::is_image);
  }
  if (unplaced < 0) fail("the messages have more image parts than the request has images");
  if (unplaced == 0) return messages;
  const auto first = std::ranges::find(messages, "user", &Message::role);
  if (first == messages.end()) fail("the request has an image, but no message of the user's");
  first->parts.insert(first->parts.begin(), unplaced, {.is_image = true});
  return messages;
}

std::vector<Exchange> exchanges_of(const Request& request) {
  const std::vector<Message> messages = conversation_of(request);
  std::vector<Exchange> exchanges;
  std::string pending;
  for (const Message& message : messages) {
    if (message.role == "system") {
      pending += text_of(message) + " ";
    } else if (message.role == "user") {
      exchanges.push_back({std::exchange(pending, "") + text_of(message)});
    } else if (message.role != "assistant") {
      fail("this model has no role '{}'; use system, user or assistant", message.role);
    } else {
      if (exchanges.empty() || exchanges.back().answer) exchanges.emplace_back();
      exchanges.back().answer = text_of(message);
    }
  }
  if (messages.back().role != "user") fail("the last message must be the user's");
  return exchanges;
}

}  // namespace shoal
