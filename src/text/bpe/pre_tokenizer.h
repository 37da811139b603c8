#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/json.h"

namespace shoal::bpe {

// Cuts normalized text into words, which merges never cross, and spells them as the vocabulary does.
class PreTokenizer {
 public:
  struct Words {
    std::vector<std::string> list;  // none is empty
    bool open_the_input;            // nothing came before the first, not even an added token
  };

  explicit PreTokenizer(const JsonObject& tokenizer);

  std::vector<std::string> split(Words words) const;

 private:
  void add_byte_level(const JsonObject& step);
  void add_metaspace(const JsonObject& step);

  std::vector<std::function<void(Words&)>> steps_;
};

}  // namespace shoal::bpe
