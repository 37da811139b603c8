#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

// Byte offsets into a text.
struct Match {
  size_t begin, end;
};

struct RegexOptions {
  bool anchors_lines = false;  // ^ and $ match at every line's ends
  uint32_t max_steps = 10'000'000;
};

// A regular expression in PCRE2's syntax, which is Python's for ordinary uses. Cheap to copy, and safe to use
// from several threads. Texts must be valid UTF-8. A search throws once it has taken `max_steps`.
class Regex {
 public:
  explicit Regex(std::string_view source, const RegexOptions& options = {});

  // In order, and without overlap.
  std::vector<Match> find_all(std::string_view text) const;
  // For each match its first group that is not empty, or all of it if the expression has no groups.
  std::vector<std::string_view> captures(std::string_view text) const;
  // In the replacement, \1 to \9 are the groups.
  std::string substitute(std::string_view text, std::string_view replacement) const;

 private:
  class Program;

  std::shared_ptr<const Program> program_;
};

}  // namespace shoal
