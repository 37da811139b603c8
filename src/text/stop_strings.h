#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

// Ends streamed text at a stop string. The first stop to be completed wins, and the longest on a tie, so the
// result does not depend on how the text is cut into pieces.
class StopStrings {
 public:
  // Rejects a stop that is empty or not valid UTF-8.
  explicit StopStrings(std::vector<std::string> stops);

  // Returns the text that is now safe to show: not what may begin a stop, nor the stop, nor what follows it.
  std::string push(std::string_view text);
  bool stopped() const { return stopped_; }
  // Returns what was held back, if no stop was met.
  std::string finish();

 private:
  // Knuth-Morris-Pratt, so that a long stop costs no more per byte than a short one.
  struct Matcher {
    explicit Matcher(std::string text);
    size_t extend(size_t length, char byte) const;

    std::string stop;
    std::vector<size_t> border;  // [i]: the longest proper prefix of stop[0..i] that also ends it
    size_t matched = 0;          // the longest prefix of the stop that ends the text so far
  };

  std::vector<Matcher> matchers_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace shoal
