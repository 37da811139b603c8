#include "models/cogwam/statistics.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

namespace shoal::cogwam {
namespace {

constexpr double kEpsilon = 1e-8;
constexpr double kMaxDeviations = 5;

Moments read_moments(const JsonObject& object, int64_t size) {
  const auto read = [&](const char* key) {
    std::vector<double> values = object.list<double>(key);
    if (std::ssize(values) != size) {
      object.reject(key, fmt::format("must be {} numbers, not {}", size, values.size()));
    }
    return values;
  };
  return {read("mean"), read("std")};
}

}  // namespace

std::vector<float> Moments::normalize(const std::vector<double>& values) const {
  std::vector<float> normalized(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    normalized[i] = static_cast<float>(
        std::clamp((values[i] - means[i]) / (deviations[i] + kEpsilon), -kMaxDeviations, kMaxDeviations));
  }
  return normalized;
}

std::vector<float> Moments::unnormalize(const std::vector<float>& values) const {
  std::vector<float> raw(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    raw[i] = static_cast<float>((values[i] * (deviations[i] + kEpsilon)) + means[i]);
  }
  return raw;
}

Statistics::Statistics(const Path& file, int64_t state_size, int64_t action_size) {
  const JsonObject all = JsonObject::load(file);
  for (const std::string& key : all.keys()) {
    const JsonObject robot = all.object(key);
    robots_[key] = {read_moments(robot.object("state"), state_size),
                    read_moments(robot.object("action"), action_size)};
  }
  if (robots_.empty()) fail("{}: holds no statistics", file.string());
}

const Statistics::Robot& Statistics::robot(const std::optional<std::string>& key) const {
  if (!key && robots_.size() == 1) return robots_.begin()->second;
  if (key && robots_.contains(*key)) return robots_.at(*key);
  fail("unnorm_key must name one of the policy's statistics: {}", fmt::join(keys(), ", "));
}

std::vector<std::string> Statistics::keys() const {
  std::vector<std::string> names;
  names.reserve(robots_.size());
  for (const auto& [name, robot] : robots_) names.push_back(name);
  return names;
}

}  // namespace shoal::cogwam
