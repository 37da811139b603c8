#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace shoal {

class Vocabulary;
namespace bpe {
class Decoder;
}

// What a family asks of its tokenizer.
struct TokenizerOptions {
  bool prefers_sentencepiece = false;  // tokenizer.model to tokenizer.json, if there are both
  std::vector<std::string> appended;   // special tokens, at the ids after the last
  std::string usual_source;            // on the Hub, if its checkpoints come without one
};

// A tokenizer.json of the BPE kind, or a SentencePiece model. Safe to use from several threads.
class Tokenizer {
 public:
  // A tokenizer.json by itself.
  static Tokenizer load(const Path& file);
  // With the tokens that the folder's other files add. Absent if it has no tokenizer.
  static std::optional<Tokenizer> load_from(const Path& folder, const TokenizerOptions& options = {});

  // Adds no special tokens, but recognises those written in the text. Rejects invalid UTF-8.
  std::vector<int32_t> encode(std::string_view text) const;
  // Also adds what the file's post-processor asks for, such as a leading BOS.
  std::vector<int32_t> encode_with_special_tokens(std::string_view text) const;
  // The id of the token with exactly this text, added tokens included.
  std::optional<int32_t> find(std::string_view token) const;

  bool is_special(int32_t id) const;

  // A Detokenizer's pieces, joined.
  std::string decode(std::span<const int32_t> ids, bool skip_special_tokens) const;
  // What a token stands for within a text, which may be part of a character. Empty for an unknown id.
  std::string bytes_of(int32_t id) const;

 private:
  friend class Detokenizer;

  explicit Tokenizer(std::shared_ptr<const Vocabulary> vocabulary);

  std::shared_ptr<const Vocabulary> vocabulary_;
  std::shared_ptr<const bpe::Decoder> mid_text_decoder_;  // has dropped the space that a text opens with
};

}  // namespace shoal
