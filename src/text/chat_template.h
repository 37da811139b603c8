#pragma once

#include <memory>
#include <optional>
#include <string>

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
  static std::optional<ChatTemplate> load(const Path& folder,
                                          const std::optional<Source>& given = std::nullopt,
                                          const std::string& withheld = {});

  // `variables` is an object: messages, tools, add_generation_prompt, enable_thinking... The named tokens,
  // such as bos_token, are added to it.
  std::string render(const OrderedJson& variables) const;

 private:
  struct Program;

  explicit ChatTemplate(std::shared_ptr<const Program> program);

  std::shared_ptr<const Program> program_;
};

}  // namespace shoal
