#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/bpe/tables.h"

namespace shoal::bpe {

// Far above any real vocabulary; bounds the tables that are indexed by id.
inline constexpr int32_t kMaxTokenId = (1 << 24) - 1;

// `model.vocab` and `model.merges`, in the order written.
struct ModelTables {
  StringList pieces;
  std::vector<int32_t> ids;  // one for each piece
  StringList merge_halves;   // left, right, left, right...
};

struct TokenizerFile {
  JsonObject settings;  // everything but the tables
  ModelTables tables;
};

// Streams the file: as a JSON tree, a large vocabulary would take several times the file's size.
TokenizerFile read_tokenizer_file(const Path& path);

// The steps of one stage, in order, with each Sequence replaced by the steps under its `list_key`.
std::vector<JsonObject> steps_of(const JsonObject& parent, std::string_view key, std::string_view list_key);

// Refuses a step by the name of its type.
[[noreturn]] void refuse_type(const JsonObject& step, std::string_view supported);

}  // namespace shoal::bpe
