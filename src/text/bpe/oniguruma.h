#pragma once

#include <string>
#include <string_view>

namespace shoal::bpe {

// A tokenizer.json's regular expressions are written for Oniguruma. Rewrites one so that it means the same to
// PCRE2, and rejects the constructs that the two read differently and that it cannot rewrite.
std::string translate_to_pcre2(std::string_view regex);

}  // namespace shoal::bpe
