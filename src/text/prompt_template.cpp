#include "text/prompt_template.h"

#include "base/error.h"
#include "text/strings.h"

namespace shoal {
namespace {

constexpr std::string_view kLowerFilter = "|lower";

std::string name_in(const std::string& field) {
  return field.substr(0, field.size() - (field.ends_with(kLowerFilter) ? kLowerFilter.size() : 0));
}

}  // namespace

PromptTemplate::PromptTemplate(std::string_view source, std::string_view flag) : parts_(1) {
  for (size_t at = 0; at < source.size(); ++at) {
    const std::string_view rest = source.substr(at);
    const bool is_doubled = rest.starts_with("{{") || rest.starts_with("}}");
    if (is_doubled || (rest[0] != '{' && rest[0] != '}')) {
      parts_.back() += rest[0];
      at += is_doubled ? 1 : 0;
      continue;
    }
    const size_t end = rest.find_first_of("{}", 1);
    if (rest[0] == '}' || end == std::string_view::npos || rest[end] == '{' || end == 1) {
      fail("{}: the brace at character {} is no part of a {{name}}; write it twice to keep it", flag, at + 1);
    }
    parts_.emplace_back(trimmed(rest.substr(1, end - 1)));
    parts_.emplace_back();
    at += end;
  }
}

std::string PromptTemplate::fill(const std::function<std::string(const std::string&)>& value_of) const {
  std::string text;
  for (size_t i = 0; i < parts_.size(); ++i) {
    const std::string& part = parts_[i];
    if (i % 2 == 0) {
      text += part;
    } else {
      text += part.ends_with(kLowerFilter) ? lower_case(value_of(name_in(part))) : value_of(part);
    }
  }
  return text;
}

std::vector<std::string> PromptTemplate::names() const {
  std::vector<std::string> names;
  for (size_t i = 1; i < parts_.size(); i += 2) names.push_back(name_in(parts_[i]));
  return names;
}

}  // namespace shoal
