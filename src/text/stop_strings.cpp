#include "text/stop_strings.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace shoal {

StopStrings::Matcher::Matcher(std::string text) : stop(std::move(text)), border(stop.size()) {
  for (size_t i = 1; i < stop.size(); ++i) border[i] = extend(border[i - 1], stop[i]);
}

size_t StopStrings::Matcher::extend(size_t length, char byte) const {
  while (length > 0 && stop[length] != byte) length = border[length - 1];
  return stop[length] == byte ? length + 1 : 0;
}

StopStrings::StopStrings(std::vector<std::string> stops) {
  for (std::string& stop : stops) {
    if (stop.empty()) fail("a stop string is empty");
    require_valid_utf8(stop, "a stop string");
    matchers_.emplace_back(std::move(stop));
  }
}

std::string StopStrings::push(std::string_view text) {
  if (stopped_) return {};
  for (const char byte : text) {
    held_ += byte;
    size_t completed = 0;
    for (Matcher& matcher : matchers_) {
      matcher.matched = matcher.extend(matcher.matched, byte);
      if (matcher.matched == matcher.stop.size()) completed = std::max(completed, matcher.matched);
    }
    if (completed > 0) {
      stopped_ = true;
      held_.resize(held_.size() - completed);
      return std::exchange(held_, {});
    }
  }
  // A stop begins with a whole character, so this cut never falls inside one.
  size_t undecided = 0;
  for (const Matcher& matcher : matchers_) undecided = std::max(undecided, matcher.matched);
  std::string safe = held_.substr(0, held_.size() - undecided);
  held_.erase(0, safe.size());
  return safe;
}

std::string StopStrings::finish() {
  for (Matcher& matcher : matchers_) matcher.matched = 0;
  return std::exchange(held_, {});
}

}  // namespace shoal
