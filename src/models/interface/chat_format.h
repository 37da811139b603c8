#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/interface/prompt_format.h"
#include "text/chat_template.h"

namespace shoal {

// Text prompts through the checkpoint's own chat template. Without one, a lone prompt is taken raw.
class ChatFormat : public PromptFormat {
 public:
  // `image_marks` is the text that stands for an image, if the model reads any. The template is not told of
  // the named token `withheld`.
  ChatFormat(std::string family, TextFiles text, std::string image_marks = {},
             const std::string& withheld = {});

  Prompt make_prompt(const Request& request) const override;
  bool has_chat_format() const override { return template_ || template_problem_; }

  bool takes_chat_template() const override { return true; }
  std::vector<int32_t> stop_ids() const override;
  std::unique_ptr<const ReplySyntax> reply_syntax() const override;

 protected:
  const TextFiles& text() const { return text_; }
  // These two go up to the cue for the output.
  std::string render_conversation(const Request& request) const;
  std::vector<int32_t> encode_conversation(const Request& request) const;

 private:
  // Whether the template prints a message's text properly, given `content` in that form.
  bool takes(const OrderedJson& content) const;
  OrderedJson content_of(const Message& message) const;
  OrderedJson turn_of(const Message& message) const;

  std::string family_;
  TextFiles text_;
  std::string image_marks_;
  std::optional<ChatTemplate> template_;
  std::optional<std::string> template_problem_;
  bool takes_strings_ = false;
  bool takes_parts_ = false;
};

}  // namespace shoal
