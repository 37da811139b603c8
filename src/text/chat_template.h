#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "base/json.h"

namespace shoal {

// A checkpoint's Jinja template, which turns a conversation into a prompt. Safe to use from several threads.
// The prompt holds its own special tokens: encode it without adding any.
class ChatTemplate {
 public:
  struct Source {
    // What --chat-template takes: a file, or the template itself.
    static Source of_flag(const std::string& value);

    std::string text;
    std::string origin;  // for messages
  };

  // Unless one is `given`, it reads chat_template.jinja, else chat_template.json, processor_config.json or
  // tokenizer_config.json. Empty if none has a template. It is not told of the named token `withheld`.
  // A template named tool_use beside the default one renders the conversations that have tools.
  static std::optional<ChatTemplate> load(const Path& folder,
                                          const std::optional<Source>& given = std::nullopt,
                                          const std::string& withheld = {});

  // Whether its source holds this text.
  bool mentions(std::string_view text) const;
  // `variables` is an object: messages, tools, add_generation_prompt, enable_thinking... The named tokens,
  // such as bos_token, are added to it.
  std::string render(const OrderedJson& variables) const;

 private:
  struct Program;

  ChatTemplate(std::shared_ptr<const Program> usual, std::shared_ptr<const Program> for_tools);

  std::shared_ptr<const Program> usual_;
  std::shared_ptr<const Program> for_tools_;  // most often the same
};

}  // namespace shoal
