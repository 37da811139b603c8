#pragma once

#include <cstdint>
#include <vector>

#include "base/json.h"

namespace shoal::bpe {

// Puts special tokens around one encoded text.
class PostProcessor {
 public:
  explicit PostProcessor(const JsonObject& tokenizer);

  std::vector<int32_t> apply(std::vector<int32_t> ids) const;

 private:
  void read_template(const JsonObject& step);

  std::vector<int32_t> before_;
  std::vector<int32_t> after_;
};

}  // namespace shoal::bpe
