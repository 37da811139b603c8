#pragma once

#include "core/file.h"
#include "models/model.h"

namespace shoal::cli {

// Writes a tokenizer.json that fits the model, so that a random checkpoint takes prompts: one token per byte,
// made-up words for the other ids, and <|endoftext|> last. Does nothing if the vocabulary is too small for
// that.
void write_synthetic_tokenizer(const Model& model, const Path& folder);

}  // namespace shoal::cli
