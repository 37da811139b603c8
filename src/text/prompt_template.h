#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

// Text with {names} to fill in. {{ and }} are braces. {name|lower} is in lower case. What is filled in is
// never read as a template.
class PromptTemplate {
 public:
  // `flag` is for messages.
  PromptTemplate(std::string_view source, std::string_view flag);

  std::string fill(const std::function<std::string(const std::string& name)>& value_of) const;
  std::vector<std::string> names() const;

 private:
  std::vector<std::string> parts_;  // text and names in turn
};

}  // namespace shoal
