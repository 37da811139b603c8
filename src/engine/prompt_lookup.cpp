#include "engine/prompt_lookup.h"

namespace shoal {

std::vector<int32_t> propose_draft(std::span<const int32_t> tokens, int64_t most) {
  const int64_t count = std::ssize(tokens);
  int64_t longest = 1;
  int64_t source = 0;
  for (int64_t end = count - 1; end > longest && longest <= most; --end) {
    int64_t length = 0;
    while (length < end && length <= most && tokens[end - 1 - length] == tokens[count - 1 - length]) ++length;
    if (length > longest) {
      longest = length;
      source = end;
    }
  }
  // A source that reaches the end is a loop, and goes round again.
  std::vector<int32_t> draft_tokens(longest - 1);
  for (int64_t i = 0; i < longest - 1; ++i) draft_tokens[i] = tokens[source + (i % (count - source))];
  return draft_tokens;
}

}  // namespace shoal
