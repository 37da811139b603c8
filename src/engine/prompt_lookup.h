#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace shoal {

// Drafts how `tokens` go on: as they did after the longest earlier run that equals their end, and of several
// the latest. A run of n gives n - 1 draft tokens, up to `most`, so that a chance match costs little.
std::vector<int32_t> propose_draft(std::span<const int32_t> tokens, int64_t most);

}  // namespace shoal
