#include "text/sentencepiece.h"

#include <sentencepiece_processor.h>

#include <map>

#include "base/error.h"
#include "text/bpe/added_tokens.h"

namespace shoal {
namespace {

// Protocol buffers merge when joined. This one says `normalizer_spec { add_dummy_prefix: false }`.
constexpr std::string_view kNoDummyPrefix("\x1A\x02\x18\x00", 4);

bpe::Decoder make_decoder(bool strips_prefix) {
  const std::string text = fmt::format(
      R"({{"decoder": {{"type": "Sequence", "decoders": [
          {{"type": "Replace", "pattern": {{"String": "\u2581"}}, "content": " "}}, {{"type": "ByteFallback"}},
          {{"type": "Fuse"}}, {{"type": "Strip", "content": " ", "start": {}}}]}}}})",
      strips_prefix ? 1 : 0);
  return bpe::Decoder(JsonObject::parse(text, "SentencePiece's decoder"));
}

class SentencePiece final : public Vocabulary {
 public:
  SentencePiece(const Path& file, const JsonObject& settings, const std::vector<JsonObject>& added_tokens)
      : is_legacy_(settings.get("legacy", false)),
        adds_bos_(settings.get("add_bos_token", true)),
        adds_eos_(settings.get("add_eos_token", false)),
        splits_special_tokens_(settings.get("split_special_tokens", false)) {
    const std::string model = read_file(file);
    const std::string without_prefix = model + std::string(kNoDummyPrefix);
    if (!opening_.LoadFromSerializedProto(settings.get("add_prefix_space", true) ? model : without_prefix)
             .ok() ||
        !continuing_.LoadFromSerializedProto(without_prefix).ok()) {
      fail("{}: is not a SentencePiece model; download it again", file.string());
    }
    has_prefix_ = opening_.EncodeAsIds("a") != continuing_.EncodeAsIds("a");
    for (const JsonObject& entry : added_tokens) {
      add(entry.required<std::string>("content"), entry.get("special", false), entry.optional<int64_t>("id"));
    }
    for (int id = 0; id < opening_.GetPieceSize(); ++id) {
      if (opening_.IsControl(id) || opening_.IsUnknown(id)) add(opening_.IdToPiece(id), true, id);
    }
  }

  // The library itself finds no special token in a text.
  std::vector<int32_t> encode(std::string_view text) const override {
    std::vector<int32_t> ids;
    for (const auto& [stretch, id] : finder_.split(text)) {
      const bool gets_prefix = is_legacy_ || stretch.data() == text.data();
      const std::vector<int> more =
          id ? std::vector{*id} : (gets_prefix ? opening_ : continuing_).EncodeAsIds(stretch);
      ids.insert(ids.end(), more.begin(), more.end());
    }
    return ids;
  }

  std::vector<int32_t> add_special_tokens(std::vector<int32_t> ids) const override {
    if (adds_bos_ && opening_.bos_id() >= 0) ids.insert(ids.begin(), opening_.bos_id());
    if (adds_eos_ && opening_.eos_id() >= 0) ids.push_back(opening_.eos_id());
    return ids;
  }

  std::optional<int32_t> find(std::string_view token) const override {
    if (const auto added = added_ids_.find(token); added != added_ids_.end()) return added->second;
    const int id = opening_.PieceToId(token);
    return opening_.IdToPiece(id) == token ? std::optional(id) : std::nullopt;
  }

  std::string_view piece(int32_t id, bool hide_special) const override {
    if (const auto added = added_.find(id); added != added_.end()) {
      return hide_special && added->second.special ? std::string_view() : added->second.text;
    }
    return id >= 0 && id < opening_.GetPieceSize() ? opening_.IdToPiece(id) : std::string_view();
  }

  bpe::Decoder new_decoder() const override { return make_decoder(has_prefix_); }

 private:
  void add(const std::string& text, bool is_special, std::optional<int64_t> given_id) {
    if (text.empty() || added_ids_.contains(text)) return;
    const int32_t next_id =
        std::max(opening_.GetPieceSize(), added_.empty() ? 0 : added_.rbegin()->first + 1);
    const auto id = static_cast<int32_t>(given_id.value_or(find(text).value_or(next_id)));
    added_ids_[text] = id;
    added_[id] = {.text = text, .id = id, .special = is_special};
    if (!is_special || !splits_special_tokens_) finder_.add(added_[id]);
  }

  sentencepiece::SentencePieceProcessor opening_;
  sentencepiece::SentencePieceProcessor continuing_;  // after a special token
  bool is_legacy_;                                    // then the text there counts as a new one
  bool adds_bos_;
  bool adds_eos_;
  bool splits_special_tokens_;
  bool has_prefix_ = false;
  std::map<int32_t, bpe::AddedToken> added_;
  std::map<std::string, int32_t, std::less<>> added_ids_;
  bpe::AddedTokenFinder finder_;
};

}  // namespace

std::shared_ptr<const Vocabulary> load_sentencepiece(const Path& file, const JsonObject& settings,
                                                     const std::vector<JsonObject>& added_tokens) {
  return std::make_shared<const SentencePiece>(file, settings, added_tokens);
}

}  // namespace shoal
