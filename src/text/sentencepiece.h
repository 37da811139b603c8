#pragma once

#include <memory>
#include <vector>

#include "base/json.h"
#include "text/vocabulary.h"

namespace shoal {

// A SentencePiece model, as transformers' slow LlamaTokenizer uses it. `settings` is tokenizer_config.json,
// and `added_tokens` have the form of those in a tokenizer.json.
std::shared_ptr<const Vocabulary> load_sentencepiece(const Path& file, const JsonObject& settings,
                                                     const std::vector<JsonObject>& added_tokens);

}  // namespace shoal
