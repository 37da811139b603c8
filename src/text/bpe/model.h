#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/bpe/tables.h"
#include "text/bpe/tokenizer_file.h"

namespace shoal::bpe {

// The vocabulary and its merges: turns one word into ids.
class Model {
 public:
  Model(const JsonObject& settings, ModelTables tables);

  int32_t size() const { return static_cast<int32_t>(ids_.size()); }
  std::optional<int32_t> find(std::string_view piece) const;
  // Empty for an id outside the vocabulary.
  std::string_view piece(int32_t id) const;

  // Appends the ids of each word. A word of n characters takes O(n log n).
  void encode(const std::vector<std::string>& words, std::vector<int32_t>& ids) const;

 private:
  struct Merge {
    int32_t left, right, result;
  };
  class Merger;

  void index_pieces();
  void index_merges(const JsonObject& settings, const StringList& halves);
  // HashIndex::kAbsent if the two do not merge.
  int32_t rank_of(int32_t left, int32_t right) const;
  void spell(std::string_view word, std::vector<int32_t>& ids) const;
  bool spell_as_bytes(std::string_view character, std::vector<int32_t>& ids) const;

  StringList pieces_;
  std::vector<int32_t> ids_;  // by row of `pieces_`
  std::vector<int32_t> row_by_id_;
  HashIndex row_by_piece_;
  std::vector<Merge> merges_;  // by rank
  HashIndex rank_by_pair_;
  std::array<std::optional<int32_t>, 256> byte_ids_;  // all empty without byte fallback
  std::optional<int32_t> unknown_id_;
  bool fuse_unknown_;
  bool ignore_merges_;  // a word that is in the vocabulary is taken whole
};

}  // namespace shoal::bpe
