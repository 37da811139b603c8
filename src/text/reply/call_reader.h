#pragma once

#include <memory>
#include <vector>

#include "shoal/request.h"
#include "text/reply/call_style.h"

namespace shoal {

// Reads what follows the opening of a tool call, byte by byte. A call is added as soon as its name is known,
// and its arguments then grow as JSON text.
class CallReader {
 public:
  // The style and the rules must outlive it.
  static std::unique_ptr<CallReader> of(const CallStyle& style, const ReplyRules& rules);
  virtual ~CallReader() = default;

  // Returns false for the first byte that is no longer part of the calls.
  virtual bool take(char c, std::vector<ToolCall>& calls) = 0;
};

}  // namespace shoal
