#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/interface/prompt.h"
#include "shoal/request.h"
#include "text/chat_template.h"
#include "text/reply/reply_syntax.h"
#include "text/tokenizer.h"

namespace shoal {

// The folder that holds the tokenizer's files, and the tokenizer if there is one. Token ids need none.
struct TextFiles {
  Path folder;
  const Tokenizer* loaded = nullptr;
  std::string usual_source;  // see TokenizerOptions

  int64_t context = std::numeric_limits<int64_t>::max();  // in tokens
  std::optional<ChatTemplate::Source> chat_template;      // in place of the folder's

  // A preprocessed image takes megabytes, so none is added to a prompt whose `tokens` fill the context
  // already.
  void require_room_for_image(int64_t tokens, int64_t images_so_far, int64_t images) const;
  // Both throw if there is none.
  const Tokenizer& tokenizer() const;
  int32_t id_of(std::string_view token) const;
};

// What a family makes of a finished output, such as points or a table.
struct OutputParser {
  std::function<void(Result&)> parse;  // optional
  bool rewrites_text = false;          // then no text is streamed before the end
};

// How a family words a request, and what its completions mean.
class PromptFormat {
 public:
  virtual ~PromptFormat() = default;

  // Safe to call from several threads.
  virtual Prompt make_prompt(const Request& request) const = 0;
  // Without one, every prompt is raw.
  virtual bool has_chat_format() const { return true; }
  // Whether it words a conversation by a Jinja template, which --chat-template can replace.
  virtual bool takes_chat_template() const { return false; }
  // Whether it honours a request's min_pixels and max_pixels.
  virtual bool takes_pixel_limits() const { return false; }
  // `text` as the model would write it at the start of its turn.
  virtual std::string as_completion(const std::string& text) const { return text; }
  // What the model writes in its turn before it answers. A scored completion follows it.
  virtual std::string answer_cue() const { return {}; }
  // Beyond those in the checkpoint's configuration.
  virtual std::vector<int32_t> stop_ids() const { return {}; }
  virtual OutputParser output_parser(const Prompt& /*prompt*/, const GenerationOptions& /*options*/) const {
    return {};
  }
  // How the model sets thinking and tool calls apart in its turn.
  virtual std::unique_ptr<const ReplySyntax> reply_syntax() const;
};

// The text parts, a line each.
std::string text_of(const Message& message);
// The request's prompt or messages, with a part for every image.
std::vector<Message> conversation_of(const Request& request);

// For a format that knows only questions and answers.
struct Exchange {
  std::optional<std::string> question;  // with any system text in front
  std::optional<std::string> answer;
};
// The last has no answer.
std::vector<Exchange> exchanges_of(const Request& request);

}  // namespace shoal
