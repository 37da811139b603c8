#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace shoal::bpe {

// Rewrites text before it is cut into words.
class Normalizer {
 public:
  explicit Normalizer(const JsonObject& tokenizer);

  std::string apply(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string)>> steps_;
};

}  // namespace shoal::bpe
