#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "shoal/request.h"

namespace shoal {

struct ReplyRules;

// Takes one reply apart while it grows. The outcome does not depend on how the text is cut into pieces.
class ReplyReader {
 public:
  virtual ~ReplyReader() = default;

  // Adds to the result's `reasoning` and `tool_calls`, without ids, and returns the new text of the answer.
  virtual std::string read(std::string_view text, bool is_last, Result& result) = 0;
};

// How a model sets its thinking and its tool calls apart from its answer.
class ReplySyntax {
 public:
  virtual ~ReplySyntax() = default;

  // Its readers must see these, even if they are special tokens.
  virtual std::vector<std::string> marks() const = 0;
  // Whether the prompt tells the model of the tools.
  virtual bool shows_tools() const = 0;
  // The replies that keep the rules, as a format of XGrammar's structural tags.
  virtual OrderedJson grammar(const ReplyRules& rules) const = 0;
  // The syntax must outlive it.
  virtual std::unique_ptr<ReplyReader> reader(std::shared_ptr<const ReplyRules> rules) const = 0;
};

}  // namespace shoal
