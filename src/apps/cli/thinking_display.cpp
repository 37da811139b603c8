#include "apps/cli/thinking_display.h"

#include "base/log.h"

namespace shoal::cli {

void ThinkingDisplay::show(const Result& so_far, bool has_ended) {
  while (so_far.reasoning && shown_ < so_far.reasoning->size()) {
    const std::string_view rest = std::string_view(*so_far.reasoning).substr(shown_);
    const std::string_view line = rest.substr(0, rest.find('\n'));
    if (line.size() == rest.size() && !has_ended) return;
    if (!line.empty()) log_info("thinking: {}", line);
    shown_ += line.size() + 1;
  }
}

}  // namespace shoal::cli
