#pragma once

#include <array>
#include <cstdint>

namespace shoal {

// Tokens in a page of the key/value cache.
inline constexpr int64_t kPageTokens = 32;
// Time, row and column. They are equal except within an image.
using RotaryPosition = std::array<int32_t, 3>;
// In place of the column, for a sequence that takes LongRoPE's second frequencies.
inline constexpr int32_t kInLongSequence = -1;

// One sequence's run of tokens in a step.
struct StepSequence {
  int32_t first_row = 0;
  int32_t token_count = 0;
  int32_t context_length = 0;  // cached tokens once this step's are added
  int32_t first_page = 0;      // where its pages start in Step::pages
  int32_t state = 0;           // its slot among the recurrent states
};

// A step's sequences and their pages.
struct PagedBatch {
  const StepSequence* sequences = nullptr;
  int64_t sequence_count = 0;
  const int32_t* pages = nullptr;
  // Optional. For each row, the position at which its bidirectional block ends, or 0 if it is in none. A row
  // also sees the later rows of its block, which must all be in the step.
  const int32_t* block_ends = nullptr;
};

}  // namespace shoal
