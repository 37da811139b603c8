#include "weights/formats/module_names.h"

#include <fnmatch.h>

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace shoal {

std::string module_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }

std::string without_nesting(std::string_view name) {
  std::string kept;
  for (const auto part : std::views::split(name, '.')) {
    const std::string component(part.begin(), part.end());
    if (component != "model" && component != "language_model" && component != "vision_model") {
      kept += (kept.empty() ? "" : ".") + component;
    }
  }
  return kept;
}

NamePattern::NamePattern(const std::string& expression, const JsonObject& settings, std::string_view key) {
  try {
    pattern_ = bpe::Pattern::regex("\\A(?:" + expression + ")");
  } catch (const InputError&) {
    settings.reject(key, fmt::format("holds {}, which is no regular expression", as_json_string(expression)));
  }
}

ModuleNames::ModuleNames(const JsonObject& settings, std::string_view key) {
  for (const std::string& entry : settings.list<std::string>(key)) {
    if (entry.starts_with("re:")) {
      patterns_.emplace_back(entry.substr(3), settings, key);
    } else {
      // A whole part of the model has no name left without nesting.
      const std::string run = without_nesting(entry);
      runs_.push_back("." + (run.empty() ? entry : run) + ".");
    }
  }
}

bool ModuleNames::contain(const TensorSpec& tensor) const {
  const std::string names = "." + without_nesting(tensor.name) + " ." + tensor.name;
  const auto is_part = [&](const std::string& run) {
    if (run.find('*') == std::string::npos) return names.find(run) != std::string::npos;
    return fnmatch(("*" + run + "*").c_str(), names.c_str(), 0) == 0;
  };
  return std::ranges::any_of(runs_, is_part) || std::ranges::any_of(patterns_, [&](const NamePattern& it) {
           return it.matches(module_of(tensor.name));
         });
}

}  // namespace shoal
