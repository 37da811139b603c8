#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace shoal::cogwam {

// For each joint.
struct Moments {
  std::vector<double> means;
  std::vector<double> deviations;

  // Within five deviations.
  std::vector<float> normalize(const std::vector<double>& values) const;
  std::vector<float> unnormalize(const std::vector<float>& values) const;
};

// dataset_statistics.json: how the states and actions of each robot in the training data were scaled.
class Statistics {
 public:
  struct Robot {
    Moments state;
    Moments action;
  };

  Statistics(const Path& file, int64_t state_size, int64_t action_size);

  // No key is needed if there is only one.
  const Robot& robot(const std::optional<std::string>& key) const;

  std::vector<std::string> keys() const;

 private:
  std::map<std::string, Robot> robots_;
};

}  // namespace shoal::cogwam
