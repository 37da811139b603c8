#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/bpe/added_tokens.h"
#include "text/bpe/decoder.h"
#include "text/bpe/model.h"
#include "text/bpe/normalizer.h"
#include "text/bpe/post_processor.h"
#include "text/bpe/pre_tokenizer.h"
#include "text/bpe/tokenizer_file.h"
#include "text/vocabulary.h"

namespace shoal::bpe {

// All the stages of a tokenizer.json. "The original" in this folder is Hugging Face's `tokenizers`.
class Pipeline final : public Vocabulary {
 public:
  // `more_tokens` are added after the file's own, and have their form. One with an id replaces the file's
  // flags for that token. With `splits_special_tokens`, those are cut like any other text.
  Pipeline(TokenizerFile file, const std::vector<JsonObject>& more_tokens,
           bool splits_special_tokens = false);
  // The finders point into `added_`.
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  std::vector<int32_t> encode(std::string_view text) const override;
  std::vector<int32_t> add_special_tokens(std::vector<int32_t> ids) const override {
    return post_processor_.apply(std::move(ids));
  }
  std::optional<int32_t> find(std::string_view token) const override;
  std::string_view piece(int32_t id, bool hide_special) const override;
  Decoder new_decoder() const override { return decoder_; }

 private:
  void add_tokens(const std::vector<JsonObject>& entries, bool splits_special_tokens);
  void encode_normalized(std::string_view text, bool opens_the_input, std::vector<int32_t>& ids) const;

  Model model_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  PostProcessor post_processor_;
  Decoder decoder_;
  std::unordered_map<int32_t, AddedToken> added_;
  std::map<std::string, int32_t, std::less<>> added_ids_;
  AddedTokenFinder raw_finder_;
  AddedTokenFinder normalized_finder_;
};

}  // namespace shoal::bpe
