#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/regex.h"

namespace shoal::bpe {

// A literal string or a regular expression. Cheap to copy, and safe to use from several threads.
class Pattern {
 public:
  static Pattern literal(std::string text);
  // In Oniguruma's syntax.
  static Pattern regex(std::string_view source);
  // Reads a step's "pattern": {"String": ...} or {"Regex": ...}.
  static Pattern of_step(const JsonObject& step);

  // Both need valid UTF-8, and do not check. Matches are in order and do not overlap.
  std::vector<Match> find_all(std::string_view text) const;
  std::string replace_all(std::string_view text, std::string_view replacement) const;

 private:
  std::string literal_;
  std::optional<Regex> regex_;
};

}  // namespace shoal::bpe
