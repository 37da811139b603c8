#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/file.h"

namespace shoal {

namespace bpe {
class Pipeline;
}

// A BPE tokenizer as a tokenizer.json describes it. Safe to use from several threads.
class Tokenizer {
 public:
  static Tokenizer load(const Path& file);

  // Adds no special tokens, but recognises those written in the text. Rejects invalid UTF-8.
  std::vector<int32_t> encode(std::string_view text) const;
  // Also adds what the file's post-processor asks for, such as a leading BOS.
  std::vector<int32_t> encode_with_special_tokens(std::string_view text) const;
  // The id of the token with exactly this text, added tokens included.
  std::optional<int32_t> find(std::string_view token) const;

 private:
  friend class Detokenizer;

  explicit Tokenizer(std::shared_ptr<const bpe::Pipeline> pipeline);

  std::shared_ptr<const bpe::Pipeline> pipeline_;
};

}  // namespace shoal
