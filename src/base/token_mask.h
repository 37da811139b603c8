#pragma once

#include <cstdint>
#include <vector>

namespace shoal {

inline constexpr int kTokensPerMaskWord = 32;

// The tokens that may be sampled: token t is bit t % 32 of word t / 32. Tokens beyond the last word are
// banned, but a mask without any word bans none.
using TokenMask = std::vector<uint32_t>;

constexpr bool allows_token(const uint32_t* words, int64_t token) {
  return ((words[token / kTokensPerMaskWord] >> (token % kTokensPerMaskWord)) & 1U) != 0;
}

inline void allow_token(TokenMask& mask, int32_t token) {
  const size_t word = token / kTokensPerMaskWord;
  if (mask.size() <= word) mask.resize(word + 1);
  mask[word] |= 1U << (token % kTokensPerMaskWord);
}

}  // namespace shoal
