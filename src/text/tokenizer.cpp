#include "text/tokenizer.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "text/bpe/pipeline.h"
#include "text/detokenizer.h"
#include "text/sentencepiece.h"
#include "text/strings.h"
#include "text/utf8.h"

namespace shoal {
namespace {

// Whether a key such as eos_token or additional_special_tokens names it.
bool is_named(const Json& settings, const std::string& token) {
  if (settings.is_string()) return settings == token;
  return settings.is_structured() &&
         std::ranges::any_of(settings, [&](const Json& inner) { return is_named(inner, token); });
}

int64_t checked_id(int64_t id, const JsonObject& object, const std::string& key) {
  if (id < 0 || id > bpe::kMaxTokenId) object.reject(key, "has no valid token id");
  return id;
}

// In order of ids, and in the form of those in a tokenizer.json.
std::vector<JsonObject> read_added_tokens(const Path& folder, const JsonObject& config) {
  std::map<int64_t, Json> by_id;
  const JsonObject listed = config.object("added_tokens_decoder");
  for (const std::string& key : listed.keys()) {
    by_id[checked_id(parse_integer(key).value_or(-1), listed, key)] = listed.required<JsonObject>(key).json();
  }
  if (by_id.empty()) {
    const JsonObject older = JsonObject::load_if_present(folder / "added_tokens.json");
    const JsonObject special = JsonObject::load_if_present(folder / "special_tokens_map.json");
    for (const std::string& token : older.keys()) {
      by_id[checked_id(older.required<int64_t>(token), older, token)] = {
          {"content", token}, {"special", is_named(special.json(), token) || is_named(config.json(), token)}};
    }
  }
  std::vector<JsonObject> tokens;
  for (auto& [id, token] : by_id) {
    token["id"] = id;
    tokens.push_back(JsonObject::of(token, config.origin()));
  }
  return tokens;
}

}  // namespace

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
    return Tokenizer(load_sentencepiece(model, config, added));
  }
  return Tokenizer(std::make_shared<const bpe::Pipeline>(bpe::read_tokenizer_file(json), added));
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  require_valid_utf8(text, "the text");
  return vocabulary_->encode(text);
}

std::vector<int32_t> Tokenizer::encode_with_special_tokens(std::string_view text) const {
  return vocabulary_->add_special_tokens(encode(text));
}

std::optional<int32_t> Tokenizer::find(std::string_view token) const { return vocabulary_->find(token); }

std::string Tokenizer::decode(std::span<const int32_t> ids, bool skip_special_tokens) const {
  Detokenizer detokenizer(*this, skip_special_tokens);
  std::string text;
  for (const int32_t id : ids) text += detokenizer.push(id);
  return text + detokenizer.finish();
}

std::string Tokenizer::bytes_of(int32_t id) const {
  const std::string_view piece = vocabulary_->piece(id, /*hide_special=*/false);
  return piece.empty() ? std::string() : mid_text_decoder_->bytes_of(piece);
}

}  // namespace shoal
