#include "batch/origin.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/digest.h"
#include "core/json.h"
#include "image/image.h"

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

std::string digest_of_pictures(const std::vector<std::string>& sources) {
  constexpr int64_t kEndBytes = 4096;
  std::string samples;
  for (const std::string& source : sources) {
    std::error_code absent;
    if (is_url(source) || !std::filesystem::is_regular_file(file_of(source), absent)) continue;
    const File file = File::open(file_of(source));
    const int64_t size = file.size();
    samples += std::to_string(size) + file.text_at(0, kEndBytes) +
               file.text_at(std::max(size - kEndBytes, kEndBytes), kEndBytes);
  }
  return samples.empty() ? "" : digest_of(samples);
}

}  // namespace shoal
