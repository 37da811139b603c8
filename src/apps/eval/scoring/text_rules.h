#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "apps/eval/task.h"
#include "text/regex.h"

namespace shoal::eval {

// The part of a text that a flag's regular expression picks.
class Extractor {
 public:
  Extractor(const std::optional<std::string>& pattern, std::string flag);

  bool has_pattern() const { return regex_.has_value(); }
  // The last match's capture, trimmed. Without a pattern, all of the text.
  std::optional<std::string> operator()(std::string_view text) const;

 private:
  std::string flag_;
  std::optional<Regex> regex_;
};

// Applies --regexes-to-ignore and --ignore-case, to outputs and answers alike.
class Normalizer {
 public:
  explicit Normalizer(const Task& task);

  // The letters of choices stay as they are.
  std::string operator()(std::string text, const Item& item) const;

 private:
  std::vector<Regex> ignored_;
  bool ignores_case_;
};

}  // namespace shoal::eval
