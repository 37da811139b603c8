#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/bpe/decoder.h"

namespace shoal {

// What a tokenizer's file comes to, whatever its format.
class Vocabulary {
 public:
  virtual ~Vocabulary() = default;

  // Needs valid UTF-8.
  virtual std::vector<int32_t> encode(std::string_view text) const = 0;
  // Such as a leading BOS.
  virtual std::vector<int32_t> add_special_tokens(std::vector<int32_t> ids) const = 0;
  virtual std::optional<int32_t> find(std::string_view token) const = 0;
  // Empty for an id that is unknown or hidden.
  virtual std::string_view piece(int32_t id, bool hide_special) const = 0;
  virtual bpe::Decoder new_decoder() const = 0;
};

}  // namespace shoal
