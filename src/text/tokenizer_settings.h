#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/json.h"

// What tokenizer_config.json and its older companions add to a tokenizer, read as transformers reads it.
namespace shoal {

// By key, such as eos_token.
using NamedTokens = std::map<std::string, std::string>;

NamedTokens read_named_tokens(const Path& folder, const JsonObject& config);

// In the form of tokenizer.json's added_tokens: first those with an id, in order, then the special tokens
// that are only named.
std::vector<JsonObject> read_added_tokens(const Path& folder, const JsonObject& config);

// The stages of a tokenizer.json, as `add_prefix_space` and `legacy` change them.
JsonObject with_prefix_settings(const JsonObject& stages, const JsonObject& config);

// Throws for a key that would change ids or text, and that Shoal does not implement.
void refuse_tokenizer_settings(const Path& folder, const JsonObject& stages, const JsonObject& config);

}  // namespace shoal
