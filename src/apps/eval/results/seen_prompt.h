#pragma once

#include <string>

#include "models/interface/prompt.h"
#include "text/tokenizer.h"

namespace shoal::eval {

// The prompt's first `length` tokens as text, special ones included, with a note in place of each image's.
// Without a tokenizer, their ids. A very long prompt loses its middle.
std::string text_as_seen(const Prompt& prompt, int64_t length, const Tokenizer* tokenizer);

}  // namespace shoal::eval
