#include "text/bpe/pattern.h"

#include <utility>

#include "base/error.h"
#include "text/bpe/oniguruma.h"

namespace shoal::bpe {

Pattern Pattern::literal(std::string text) {
  expect(!text.empty(), "a literal pattern is not empty");
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  Pattern pattern;
  // In Oniguruma, ^ and $ always match at line ends. `\s*[\r\n]+` takes a step back for each space of a run.
  pattern.regex_.emplace(translate_to_pcre2(source),
                         RegexOptions{.anchors_lines = true, .max_steps = 1U << 30});
  return pattern;
}

Pattern Pattern::of_step(const JsonObject& step) {
  const auto pattern = step.required<JsonObject>("pattern");
  if (auto text = pattern.optional<std::string>("String")) {
    if (text->empty()) pattern.reject("String", "is empty");
    return literal(*std::move(text));
  }
  const auto source = pattern.required<std::string>("Regex");
  try {
    return regex(source);
  } catch (const InputError& error) {
    pattern.reject("Regex", fmt::format("cannot be used: {}", error.what()));
  }
}

std::vector<Match> Pattern::find_all(std::string_view text) const {
  if (text.empty()) return {};
  if (regex_) return blaming("the tokenizer", [&] { return regex_->find_all(text); });
  std::vector<Match> matches;
  for (size_t at = text.find(literal_); at != std::string_view::npos;
       at = text.find(literal_, matches.back().end)) {
    matches.push_back({at, at + literal_.size()});
  }
  return matches;
}

std::string Pattern::replace_all(std::string_view text, std::string_view replacement) const {
  std::string result;
  size_t done = 0;
  for (const Match& match : find_all(text)) {
    result.append(text.substr(done, match.begin - done)).append(replacement);
    done = match.end;
  }
  result += text.substr(done);
  return result;
}

}  // namespace shoal::bpe
