#include "text/tokenizer.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "text/bpe/pipeline.h"
#include "text/sentencepiece.h"
#include "text/tokenizer_settings.h"
#include "text/utf8.h"

namespace shoal {

Tokenizer::Tokenizer(std::shared_ptr<const Vocabulary> vocabulary) : vocabulary_(std::move(vocabulary)) {
  bpe::Decoder decoder = vocabulary_->new_decoder();
  decoder.push("a");
  mid_text_decoder_ = std::make_shared<const bpe::Decoder>(std::move(decoder));
}

Tokenizer Tokenizer::load(const Path& file) {
  return Tokenizer(
      std::make_shared<const bpe::Pipeline>(bpe::read_tokenizer_file(file), std::vector<JsonObject>()));
}

std::optional<Tokenizer> Tokenizer::load_from(const Path& folder, const TokenizerOptions& options) {
  const Path json = folder / "tokenizer.json";
  const Path model = folder / "tokenizer.model";
  if (!path_exists(json) && !path_exists(model)) return std::nullopt;
  const JsonObject config = JsonObject::load_if_present(folder / "tokenizer_config.json");
  std::vector<JsonObject> added = read_added_tokens(folder, config);
  for (const std::string& token : options.appended) {
    added.push_back(JsonObject::of({{"content", token}, {"special", true}}, folder));
  }
  if (path_exists(model) && (options.prefers_sentencepiece || !path_exists(json))) {
    refuse_tokenizer_settings(folder, JsonObject::parse("{}", model), config);
    return Tokenizer(load_sentencepiece(model, config, added));
  }
  bpe::TokenizerFile file = bpe::read_tokenizer_file(json);
  refuse_tokenizer_settings(folder, file.settings, config);
  file.settings = with_prefix_settings(file.settings, config);
  return Tokenizer(std::make_shared<const bpe::Pipeline>(std::move(file), added,
                                                         config.get("split_special_tokens", false)));
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  require_valid_utf8(text, "the text");
  return vocabulary_->encode(text);
}

std::vector<int32_t> Tokenizer::encode_with_special_tokens(std::string_view text) const {
  return vocabulary_->add_special_tokens(encode(text));
}

std::optional<int32_t> Tokenizer::find(std::string_view token) const { return vocabulary_->find(token); }

bool Tokenizer::is_special(int32_t id) const {
  return vocabulary_->piece(id, /*hide_special=*/true) != vocabulary_->piece(id, /*hide_special=*/false);
}

std::string Tokenizer::bytes_of(int32_t id) const {
  const std::string_view piece = vocabulary_->piece(id, /*hide_special=*/false);
  return piece.empty() ? std::string() : mid_text_decoder_->bytes_of(piece);
}

}  // namespace shoal
