#include "text/bpe/pipeline.h"

#include <utility>

namespace shoal::bpe {

Pipeline::Pipeline(TokenizerFile file, const std::vector<JsonObject>& more_tokens, bool splits_special_tokens)
    : model_(file.settings.required<JsonObject>("model"), std::move(file.tables)),
      normalizer_(file.settings),
      pre_tokenizer_(file.settings),
      post_processor_(file.settings),
      decoder_(file.settings) {
  std::vector<JsonObject> entries = file.settings.list<JsonObject>("added_tokens");
  std::map<std::string, size_t> places;
  for (size_t i = 0; i < entries.size(); ++i) places.emplace(entries[i].required<std::string>("content"), i);
  for (const JsonObject& token : more_tokens) {
    const auto place = places.find(token.required<std::string>("content"));
    if (place == places.end()) {
      entries.push_back(token);
    } else if (token.has("id")) {
      entries[place->second] = token.over(entries[place->second]);
    }
  }
  add_tokens(entries, splits_special_tokens);
}

void Pipeline::add_tokens(const std::vector<JsonObject>& entries, bool splits_special_tokens) {
  // The original ignores the ids written here. It numbers the tokens that the vocabulary lacks from its end.
  int32_t next_id = model_.size();
  for (const JsonObject& entry : entries) {
    const auto content = entry.required<std::string>("content");
    if (content.empty() || added_ids_.contains(content)) continue;
    const std::optional<int32_t> known = model_.find(content);
    const int32_t id = known ? *known : next_id++;
    const bool special = entry.get("special", false);
    const bool normalized = entry.get("normalized", !special);
    added_ids_[content] = id;
    added_[id] = {
        .text = normalized ? normalizer_.apply(content) : content,
        .id = id,
        .special = special,
        .single_word = entry.get("single_word", false),
        .strip_left = entry.get("lstrip", false),
        .strip_right = entry.get("rstrip", false),
    };
    if (!special || !splits_special_tokens) (normalized ? normalized_finder_ : raw_finder_).add(added_[id]);
  }
}

std::vector<int32_t> Pipeline::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  for (const auto& segment : raw_finder_.split(text)) {
    if (segment.id) {
      ids.push_back(*segment.id);
    } else {
      encode_normalized(normalizer_.apply(segment.text), segment.text.data() == text.data(), ids);
    }
  }
  return ids;
}

void Pipeline::encode_normalized(std::string_view text, bool opens_the_input,
                                 std::vector<int32_t>& ids) const {
  for (const auto& segment : normalized_finder_.split(text)) {
    if (segment.id) {
      ids.push_back(*segment.id);
    } else {
      const bool is_first = opens_the_input && segment.text.data() == text.data();
      model_.encode(pre_tokenizer_.split({{std::string(segment.text)}, is_first}), ids);
    }
  }
}

std::optional<int32_t> Pipeline::find(std::string_view token) const {
  const auto added = added_ids_.find(token);
  return added != added_ids_.end() ? added->second : model_.find(token);
}

std::string_view Pipeline::piece(int32_t id, bool hide_special) const {
  const auto added = added_.find(id);
  if (added == added_.end()) return model_.piece(id);
  return hide_special && added->second.special ? std::string_view() : added->second.text;
}

}  // namespace shoal::bpe
