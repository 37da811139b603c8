#include "apps/runs/origin.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.h"

namespace shoal {
namespace {

// The names whose values differ.
std::vector<std::string> differences(const Origin::Entries& a, const Origin::Entries& b) {
  std::vector<std::pair<std::string, std::string>> entries;
  std::ranges::set_symmetric_difference(a, b, std::back_inserter(entries));
  std::vector<std::string> names;
  for (const auto& [name, value] : entries) {
    if (names.empty() || names.back() != name) names.push_back(name);
  }
  return names;
}

}  // namespace

std::string Origin::changes_since(const Origin& earlier) const {
  const auto spelled = [](const Entries& entries, const std::string& flag) {
    return entries.contains(flag) ? as_json_string(entries.at(flag)) : "not set";
  };
  std::vector<std::string> changes;
  for (const std::string& name : differences(digests, earlier.digests)) {
    changes.push_back(name + " has changed");
  }
  for (const std::string& flag : differences(settings, earlier.settings)) {
    changes.push_back(fmt::format("the setting --{} was {} and is now {}", flag,
                                  spelled(earlier.settings, flag), spelled(settings, flag)));
  }
  return fmt::format("{}", fmt::join(changes, "; "));
}

}  // namespace shoal
