#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/prompt_format.h"
#include "text/chat_template.h"

namespace shoal {

// Text prompts through the checkpoint's own chat template. Without one, a lone prompt is taken raw.
class ChatFormat : public PromptFormat {
 public:
  // How the template wants each message.
  enum class Content : uint8_t { text, parts };

  ChatFormat(std::string family, TextFiles text, Content content = Content::text);

  Prompt make_prompt(const Request& request) const override;
  bool has_chat_format() const override { return template_ || template_problem_; }

 protected:
  const TextFiles& text() const { return text_; }
  // Up to the cue for the reply.
  std::vector<int32_t> encode_conversation(const Request& request) const;

 private:
  std::string family_;
  TextFiles text_;
  Content content_;
  std::optional<ChatTemplate> template_;
  std::optional<std::string> template_problem_;
};

}  // namespace shoal
