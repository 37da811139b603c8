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
  ChatFormat(std::string family, TextFiles text);

  Prompt make_prompt(const Request& request) const override;
  bool has_chat_format() const override { return template_ || template_problem_; }

 protected:
  enum class Content : uint8_t { text, parts };

  const TextFiles& text() const { return text_; }
  // Up to the cue for the reply. `content` is how the template wants each message.
  std::vector<int32_t> encode_conversation(const Request& request, Content content) const;

 private:
  std::string family_;
  TextFiles text_;
  std::optional<ChatTemplate> template_;
  std::optional<std::string> template_problem_;
};

}  // namespace shoal
