#include "apps/eval/scoring/text_rules.h"

#include "base/error.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

Regex regex_of_flag(const std::string& pattern, std::string_view flag) {
  return blaming(fmt::format("{} {}: is no regular expression", flag, pattern),
                 [&] { return Regex(pattern); });
}

}  // namespace

Extractor::Extractor(const std::optional<std::string>& pattern, std::string flag) : flag_(std::move(flag)) {
  if (pattern) regex_ = regex_of_flag(*pattern, flag_);
}

std::optional<std::string> Extractor::operator()(std::string_view text) const {
  if (!regex_) return std::string(trimmed(text));
  const Regex& regex = *regex_;
  const std::vector<std::string_view> found = blaming(flag_, [&] { return regex.captures(text); });
  if (found.empty()) return std::nullopt;
  return std::string(trimmed(found.back()));
}

Normalizer::Normalizer(const Task& task) : ignores_case_(task.ignore_case) {
  for (const std::string& pattern : task.regexes_to_ignore) {
    ignored_.push_back(regex_of_flag(pattern, "--regexes-to-ignore"));
  }
}

std::string Normalizer::operator()(std::string text, const Item& item) const {
  if (item.is_choice()) return text;
  for (const Regex& regex : ignored_) {
    text = blaming("--regexes-to-ignore", [&] { return regex.substitute(text, ""); });
  }
  return std::string(trimmed(ignores_case_ ? lower_case(text) : text));
}

}  // namespace shoal::eval
